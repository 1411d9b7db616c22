// Reads the quantised formats of formats.hpp a piece at a time, with whole words.
#pragma once

#include <tuple>

#include "common.cuh"

namespace spw::cuda {

// Sixteen bytes, treated alike.
struct Bytes {
  unsigned words[4];

  // The `Width` bits from bit `first` of each byte.
  template <int Width>
  __device__ __forceinline__ Bytes bits(unsigned first) const {
    Bytes result;
#pragma unroll
    for (int i = 0; i < 4; ++i)
      result.words[i] = words[i] >> first & 0x01010101U * ((1 << Width) - 1);
    return result;
  }

  // These bytes of `Width` bits, with `top` above them.
  template <int Width>
  __device__ __forceinline__ Bytes under(const Bytes& top) const {
    Bytes result;
#pragma unroll
    for (int i = 0; i < 4; ++i) result.words[i] = words[i] | top.words[i] << Width;
    return result;
  }
};

// Tiles start at a multiple of 256, so a block is aligned as its size is. This may read a word
// beyond the bytes, which the padding of a tile allows.
template <class Block>
__device__ __forceinline__ Bytes load_bytes(const void* address) {
  if constexpr (sizeof(Block) % 16 == 0) {
    const uint4 vector = __ldg(static_cast<const uint4*>(address));
    return {{vector.x, vector.y, vector.z, vector.w}};
  } else if constexpr (sizeof(Block) % 8 == 0) {
    const uint2 first = __ldg(static_cast<const uint2*>(address));
    const uint2 second = __ldg(static_cast<const uint2*>(address) + 1);
    return {{first.x, first.y, second.x, second.y}};
  } else {
    constexpr unsigned skews = sizeof(Block) % 4 == 0 ? 0 : sizeof(Block) % 2 == 0 ? 2 : 3;
    const unsigned skew = reinterpret_cast<uint64_t>(address) & skews;
    const auto* words = reinterpret_cast<const unsigned*>(static_cast<const char*>(address) - skew);
    Bytes result;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      result.words[i] = __funnelshift_r(__ldg(words + i), __ldg(words + i + 1), skew * 8);
    }
    return result;
  }
}

// Byte i is the byte of `table` that nibble i of `choices` names, from 0 to 7.
__device__ __forceinline__ unsigned pick_bytes(uint64_t table, unsigned choices) {
  unsigned bytes;
  asm("prmt.b32 %0, %1, %2, %3;"
      : "=r"(bytes)
      : "r"(static_cast<unsigned>(table)), "r"(static_cast<unsigned>(table >> 32)), "r"(choices));
  return bytes;
}

// Byte i is bit i of `bits`.
__device__ __forceinline__ unsigned spread_bits(unsigned bits) {
  return (bits & 15) * 0x00204081U & 0x01010101U;
}

// Weight i is scale * (signed byte i) - offset.
struct Group {
  Bytes quants;
  float scale;
  float offset;
};

template <class Block>
struct Piece {
  static constexpr PieceShape shape = piece_shape<Block>;
  static constexpr int size = shape == PieceShape::pair ? 2 : 4;
  static constexpr int per_block = Block::weights / group_weights / size;
  static constexpr bool interleaved = shape == PieceShape::spaced;
  static constexpr bool signed_bytes =
      Block::type == SPW_TYPE_Q8_0 || HasLevels<Block> || HasPoints<Block>;
  // The stored number that stands for a quant of 0.
  static constexpr int zero = Block::type == SPW_TYPE_Q2_0   ? 1
                              : Block::type == SPW_TYPE_Q3_K ? 4
                              : Block::type == SPW_TYPE_Q4_0 ? 8
                              : Block::type == SPW_TYPE_Q5_0 ? 16
                              : Block::type == SPW_TYPE_Q6_K ? 32
                                                             : 0;

  // Which group of the row is group `i` of piece `index`.
  __device__ static unsigned group_of(unsigned index, int i) {
    return interleaved ? index / 2 * 8 + index % 2 + 2 * i : index * size + i;
  }

  __device__ __forceinline__ Piece(const void* row, unsigned index) {
    const Block& block = static_cast<const Block*>(row)[index / per_block];
    if constexpr (HasLevels<Block>) {
      read_levels(block, index % per_block);
    } else if constexpr (HasPoints<Block>) {
      read_points(block, index % per_block);
    } else if constexpr (Block::type == SPW_TYPE_Q2_0) {
      read_serial_crumbs(block);
    } else if constexpr (size == 2) {
      read_short(block);
    } else if constexpr (interleaved) {
      read_interleaved(block, index % per_block);
    } else {
      read_six_bit_scaled(block, index % per_block);
    }
  }

  // Weights `at` and `at + 1` of group `i`, as BF16. A byte is put into the fraction of a power of
  // two, which is much faster than a conversion.
  __device__ __forceinline__ unsigned pair(int i, int at) const {
    const Group& group = groups[i];
    const unsigned word = group.quants.words[at / 4] ^ (signed_bytes ? 0x80808080U : 0);
    const float base = fmaf(group.scale, signed_bytes ? -32896.0F : -128.0F, -group.offset);
    const auto weight = [&](int byte) {
      const unsigned bits = signed_bytes ? __byte_perm(word, 0x47000000U, 0x7404 | byte << 4)
                                         : __byte_perm(word, 0x43000000U, 0x7044 | byte << 8);
      return fmaf(group.scale, __uint_as_float(bits), base);
    };
    return bf16_pair(weight(at % 4), weight(at % 4 + 1));
  }

  // Half `i % 2` of group `i / 2`, as BF16.
  __device__ __forceinline__ uint4 vector(int i) const {
    const int at = i % 2 * 8;
    return {pair(i / 2, at), pair(i / 2, at + 2), pair(i / 2, at + 4), pair(i / 2, at + 6)};
  }

  Group groups[size];

 private:
  __device__ __forceinline__ void set(int i, const Bytes& quants, const Block& block, int group) {
    const float scale = block.scale(group);
    groups[i] = {quants, scale, zero != 0 ? zero * scale : block.offset(group)};
  }

  __device__ __forceinline__ void read_short(const Block& block) {
#pragma unroll
    for (int i = 0; i < size; ++i) {
      if constexpr (Block::type == SPW_TYPE_Q8_0) {
        set(i, load_bytes<Block>(block.quants + 16 * i), block, i);
      } else if constexpr (Block::type == SPW_TYPE_Q4_0 || Block::type == SPW_TYPE_Q4_1) {
        const Bytes low = load_bytes<Block>(block.low);
        set(i, low.bits<4>(4 * i), block, i);
      } else {
        const Bytes low = load_bytes<Block>(block.low);
        const unsigned serial = __ldg(reinterpret_cast<const uint16_t*>(block.high) + i);
        Bytes high;
#pragma unroll
        for (int word = 0; word < 4; ++word) {
          high.words[word] = spread_bits(serial >> 4 * word);
        }
        set(i, low.bits<4>(4 * i).under<4>(high), block, i);
      }
    }
  }

  // A word is a group, with two bits for each weight in turn.
  __device__ __forceinline__ void read_serial_crumbs(const Block& block) {
    const Bytes low = load_bytes<Block>(block.low);
#pragma unroll
    for (int i = 0; i < size; ++i) {
      Bytes quants;
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const unsigned eight = low.words[i] >> 16 * half;
        const unsigned even = pick_bytes(0x03020100, eight & 0x3333);
        const unsigned odd = pick_bytes(0x03020100, eight >> 2 & 0x3333);
        quants.words[2 * half] = __byte_perm(even, odd, 0x5140);
        quants.words[2 * half + 1] = __byte_perm(even, odd, 0x7362);
      }
      set(i, quants, block, i);
    }
  }

  __device__ __forceinline__ void read_interleaved(const Block& block, unsigned part) {
    const unsigned half = part / 2;
    const unsigned start = part % 2 * 16;
#pragma unroll
    for (int i = 0; i < size; ++i) {
      const int group = group_of(part, i);
      if constexpr (Block::type == SPW_TYPE_Q6_K) {
        const Bytes low = load_bytes<Block>(block.low + half * 64 + start + i % 2 * 32);
        const Bytes high = load_bytes<Block>(block.high + half * 32 + start);
        set(i, low.bits<4>(i / 2 * 4).under<4>(high.bits<2>(2 * i)), block, group);
      } else {
        const Bytes low = load_bytes<Block>(block.low + half * 32 + start);
        if constexpr (Block::type == SPW_TYPE_Q3_K) {
          const Bytes high = load_bytes<Block>(block.high + start);
          set(i, low.bits<2>(2 * i).under<2>(high.bits<1>(half * 4 + i)), block, group);
        } else {
          set(i, low.bits<2>(2 * i), block, group);
        }
      }
    }
  }

  // The low nibbles of 16 bytes are one group, and the high ones the next, with the same scale. In
  // NVFP4 each group has 8 bytes and a scale of its own.
  __device__ __forceinline__ void read_levels(const Block& block, unsigned part) {
    constexpr bool groups_apart = Block::type == SPW_TYPE_NVFP4;
    const auto four = [](unsigned nibbles) {
      const uint64_t low = pick_bytes(Block::Levels::low, nibbles & 0x7777);
      const uint64_t high = pick_bytes(Block::Levels::high, nibbles & 0x7777);
      return pick_bytes(low | high << 32, 0x3210 | (nibbles >> 1 & 0x4444));
    };
#pragma unroll
    for (int i = 0; i < size; i += 2) {
      const Bytes nibbles = load_bytes<Block>(block.low + (part * size + i) * 8);
      Bytes quants[2];
#pragma unroll
      for (int word = 0; word < 4; ++word) {
        const unsigned first = four(nibbles.words[word]);
        const unsigned second = four(nibbles.words[word] >> 16);
        const unsigned lows = __byte_perm(first, second, 0x6420);
        const unsigned highs = __byte_perm(first, second, 0x7531);
        if constexpr (groups_apart) {
          quants[word / 2].words[word % 2] = lows;
          quants[word / 2].words[word % 2 + 2] = highs;
        } else {
          quants[0].words[word] = lows;
          quants[1].words[word] = highs;
        }
      }
      set(i, quants[0], block, part * size + i);
      set(i + 1, quants[1], block, part * size + i + groups_apart);
    }
  }

  // A piece is one run of 32 weights.
  __device__ __forceinline__ void read_points(const Block& block, unsigned part) {
    using Codebook = typename Block::Codebook;
    constexpr int points = size * group_weights / Codebook::width;
    const auto point = [&](int i) -> unsigned {
      const unsigned whole = block.point(part * points + i);
      if constexpr (requires { block.low; }) {
        // The same, with a few wide loads in place of one for each byte.
        const Bytes low = load_bytes<uint16_t>(block.low + part * points);
        return (whole & ~255U) | (low.words[i / 4] >> i % 4 * 8 & 255);
      } else {
        return whole;
      }
    };
#pragma unroll
    for (int i = 0; i < size; ++i) {
      Bytes quants;
#pragma unroll
      for (int word = 0; word < 4; ++word) {
        const int at = i * group_weights + 4 * word;
        const unsigned code =
            code_of<Codebook>(point(at / Codebook::width)) >> at % Codebook::width * 4;
        if constexpr (Block::has_signs) {
          // No level is 0, so a negation carries nothing into the next byte.
          const unsigned negated = spread_bits(block.signs(part) >> at);
          quants.words[word] = (pick_bytes(Codebook::levels, code) ^ negated * 255) + negated;
        } else {
          const auto levels_less = [](unsigned amount) {
            return (Codebook::levels + (128 - amount) * 0x010101U) ^ 0x808080U;
          };
          const bool lowered = block.lowered(part) >> at & 1;
          quants.words[word] = pick_bytes(lowered ? levels_less(9) : levels_less(7), code);
        }
      }
      set(i, quants, block, part * size + i);
    }
  }

  // Decodes SixBitScales from one load, for two pairs of groups at once.
  __device__ __forceinline__ void read_six_bit_scaled(const Block& block, unsigned part) {
    const Bytes head = load_bytes<Block>(&block.scales);
    const unsigned shift = part % 2 * 16;
    const unsigned tails = head.words[3] >> shift;
    float factors[2][2];
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      const unsigned heads = head.words[1 + side] >> shift;
      const unsigned two =
          part < 2 ? heads & 0x3f3f : (tails >> 4 * side & 0x0f0f) | (heads >> 2 & 0x3030);
      const float step = float_from_half(head.words[0] >> 16 * side);
      factors[side][0] = step * static_cast<int>(two & 255);
      factors[side][1] = step * static_cast<int>(two >> 8);
    }
#pragma unroll
    for (int i = 0; i < size; ++i) {
      const Bytes low = load_bytes<Block>(block.low + part * 32 + i % 2 * 16);
      Bytes quants = low.bits<4>(i / 2 * 4);
      if constexpr (Block::type == SPW_TYPE_Q5_K) {
        const Bytes high = load_bytes<Block>(block.high + i % 2 * 16);
        quants = quants.under<4>(high.bits<1>(2 * part + i / 2));
      }
      groups[i] = {quants, factors[0][i / 2], factors[1][i / 2]};
    }
  }
};

template <class Block>
struct Tag {
  using Type = Block;
};

// Calls `visit(Tag<Block>{})` for the format of `type`. Halving the list keeps the branches
// shallow.
template <int First = 0, int End = -1, class Visitor, class... Blocks>
__device__ __forceinline__ void visit_format(FormatList<Blocks...> list, int32_t type,
                                             Visitor visit) {
  constexpr int end = End < 0 ? int{sizeof...(Blocks)} : End;
  if constexpr (end - First == 1) {
    visit(Tag<std::tuple_element_t<First, std::tuple<Blocks...>>>{});
  } else {
    constexpr int middle = (First + end) / 2;
    constexpr uint64_t earlier = [] {
      constexpr int32_t types[] = {Blocks::type...};
      uint64_t mask = 0;
      for (int i = First; i < middle; ++i) mask |= uint64_t{1} << types[i];
      return mask;
    }();
    if (earlier >> type & 1) {
      visit_format<First, middle>(list, type, visit);
    } else {
      visit_format<middle, end>(list, type, visit);
    }
  }
}

}  // namespace spw::cuda
