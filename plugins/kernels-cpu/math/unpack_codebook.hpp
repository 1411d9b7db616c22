// `unpack` for the formats whose quants are looked up in a table.
#pragma once

#include <array>
#include <bit>

#include "spans.hpp"

namespace cpu::ISA {

template <class Block>
concept HasLevels = requires {
  typename Block::Levels;
};
template <class Block>
concept HasPoints = requires {
  typename Block::Codebook;
};

template <HasLevels Block>
inline constexpr Quants quants_of<Block> = on_avx2(Block::type == SPW_TYPE_MXFP4
                                                       ? Quants::five_bits
                                                       : Quants::with_sign);

// `place(span)` is where a run's 16 bytes are. `bias` is added to each level.
template <class Block, class Place>
ALWAYS_INLINE Words look_up_levels(int index, uint8_t bias, Place place) {
  constexpr auto low = static_cast<int64_t>(Block::Levels::low);
  constexpr auto high = static_cast<int64_t>(Block::Levels::high);
  const Words levels = by_span(index, [](int) { return _mm256_setr_epi64x(low, high, low, high); });
  return Words(
      WIDE(shuffle_epi8)(Register(Bytes(levels) + bias), Register(split_nibbles(index, place))));
}

template <class Block, class Place>
ALWAYS_INLINE Slice unpack_iq4(int index, Floats scales, Place place) {
  return make_slice(scales, signed_shifts(scales), [&](int run) {
    return look_up_levels<Block>(index, signed_bias,
                                 [&](int span) { return place(4 * span + run); });
  });
}

ALWAYS_INLINE Slice unpack(const spw::IQ4_NL* blocks, int index) {
  return unpack_iq4<spw::IQ4_NL>(index, block_halves(index, blocks, &spw::IQ4_NL::step),
                                 [&](int run) { return blocks[run].low; });
}

// The nibbles of eight bytes as bytes, the low one of each first.
ALWAYS_INLINE __m128i serial_nibbles(__m128i bytes) {
  return _mm_unpacklo_epi8(bytes, _mm_srli_epi16(bytes, 4)) & _mm_set1_epi8(15);
}

ALWAYS_INLINE Slice unpack(const spw::IQ4_XS* block, int index) {
  Ints shifts{};
  UNROLLED for (int lane = 0; lane < lanes; ++lane) {
    shifts[lane] = (index * lanes + group_of_lane(lane)) / 2 * 2;
  }
  const Ints low = (Ints{} + read<int32_t>(block->low_factors)) >> 2 * shifts & 15;
  const Ints high = (Ints{} + block->high_factors * 16) >> shifts & 48;
  return unpack_iq4<spw::IQ4_XS>(index, splat_half(block->step) * to_floats((low | high) - 32),
                                 [&](int run) { return block->low + 16 * run; });
}

ALWAYS_INLINE Slice unpack(const spw::MXFP4* blocks, int index) {
  constexpr uint8_t bias = 12;
  const Words exponents = by_span(index, [&](int span) {
    const auto exponent = [&](int run) { return blocks[4 * span + run].exponent; };
    return _mm256_broadcastsi128_si256(
        _mm_setr_epi32(exponent(0), exponent(1), exponent(2), exponent(3)));
  });
  // The two least scales are subnormal, which is slow. They count as 0.
  const auto scales = Floats(exponents < 2 ? Words{} : (exponents - 1) << 23);
  return make_slice(scales, scales * float{bias}, [&](int run) {
    return look_up_levels<spw::MXFP4>(index, bias,
                                      [&](int span) { return blocks[4 * span + run].low; });
  });
}

// Each point of a codebook, with a byte for each weight.
template <class Codebook>
inline constexpr auto point_table = [] {
  using Point = std::conditional_t<Codebook::width == 8, int64_t, int32_t>;
  constexpr auto codes = Codebook::codes();
  std::array<Point, Codebook::size> points{};
  for (int n = 0; n < Codebook::size; ++n) {
    for (int i = 0; i < Codebook::width; ++i) {
      points[n] |= Point{spw::level_of<Codebook>(codes.at[n], i)} << 8 * i;
    }
  }
  return points;
}();

// What makes a format's quants unsigned: its highest level, or the 9 by which IQ1 is lowered.
template <class Block>
inline constexpr uint8_t point_bias = Block::has_signs
                                          ? Block::Codebook::levels >>
                                                (std::bit_width(Block::Codebook::levels) - 1) / 8 *
                                                    8
                                          : 9;

template <HasPoints Block>
inline constexpr Quants quants_of<Block> = on_avx2(2 * point_bias<Block> < 32 ? Quants::five_bits
                                                                              : Quants::seven_bits);

// A broadcast from memory and a blend are cheaper than an insertion.
template <class Block>
ALWAYS_INLINE __m256i look_up_points(const Block& block, int run) {
  constexpr int count = 32 / Block::Codebook::width;
  const auto point = [&](int i) {
    const auto bytes = point_table<typename Block::Codebook>[block.point(count * run + i)];
    if constexpr (count == 4) return _mm256_set1_epi64x(bytes);
    return _mm256_set1_epi32(static_cast<int32_t>(bytes));
  };
  const auto octet = [&](int i) {
    if constexpr (count == 4) return point(i);
    return _mm256_blend_epi32(point(2 * i), point(2 * i + 1), 0xaa);
  };
  return _mm256_blend_epi32(_mm256_blend_epi32(octet(0), octet(1), 0x0c),
                            _mm256_blend_epi32(octet(2), octet(3), 0xc0), 0xf0);
}

template <class Block>
ALWAYS_INLINE Floats point_factors(const Block& block, int index) {
  if constexpr (Block::type == SPW_TYPE_IQ2_XS || Block::type == SPW_TYPE_IQ2_S) {
    return by_lane<1>(index, serial_nibbles(_mm_loadu_si64(block.factors)));
  } else if constexpr (Block::type == SPW_TYPE_IQ3_S) {
    return by_lane<2>(index, serial_nibbles(_mm_cvtsi32_si128(read<int32_t>(block.factors))));
  } else if constexpr (Block::type == SPW_TYPE_IQ1_M) {
    const Words fields = by_span(index, [&](int span) {
      return _mm256_set1_epi32(read<int32_t>(block.factors + 2 * span));
    });
    const Words shifts =
        by_span(index, [](int) { return _mm256_setr_epi32(0, 6, 16, 22, 3, 9, 19, 25); });
    return to_floats(Ints(fields >> shifts & 7));
  } else {
    return to_floats(Ints(by_span(index, [&](int span) {
      const auto factor = [&](int run) { return block.factor(8 * span + 2 * run); };
      return _mm256_broadcastsi128_si256(
          _mm_setr_epi32(factor(0), factor(1), factor(2), factor(3)));
    })));
  }
}

template <HasPoints Block>
ALWAYS_INLINE Slice unpack(const Block* block, int index) {
  const Floats scales = splat_half(block->step_bits()) * Block::unit *
                        multiply_add(point_factors(*block, index), splat(2), splat(1));
  return make_slice(scales, scales * float{point_bias<Block>}, [&](int run) {
    const auto levels =
        Bytes(by_span(index, [&](int span) { return look_up_points(*block, 4 * span + run); }));
    if constexpr (Block::has_signs) {
      const Bytes negative =
          spread_bits(index, [&](int span) { return block->signs(4 * span + run); });
      return (levels ^ negative) - negative + point_bias<Block>;
    } else {
      const Bytes lowered =
          spread_bits(index, [&](int span) { return block->lowered(4 * span + run); });
      return levels | (~lowered & 2);
    }
  });
}

}  // namespace cpu::ISA
