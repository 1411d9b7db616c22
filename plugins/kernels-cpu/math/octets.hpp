// The fields of the formats that are made of a codebook's points. An octet is 8 weights, so a lane
// of a slice has a 16-bit half for each of its group's two octets.
#pragma once

#include <type_traits>
#include <utility>

#include "spans.hpp"

namespace cpu::ISA {

using Halves = uint16_t __attribute__((vector_size(4 * lanes)));

// A constant vector, whose element i is `element(i)`.
template <class Vector, class Function>
ALWAYS_INLINE Vector tabulated(Function) {
  using Element = std::remove_cvref_t<decltype(Vector{}[0])>;
  constexpr size_t count = sizeof(Vector) / sizeof(Element);
  return []<size_t... I>(std::index_sequence<I...>) {
    constexpr Vector vector{static_cast<Element>(Function{}(int{I}))...};
    return vector;
  }
  (std::make_index_sequence<count>());
}

// Within each 128 bits.
ALWAYS_INLINE Bytes pick_bytes(Bytes from, Bytes places) {
  return Bytes(WIDE(shuffle_epi8)(Register(from), Register(places)));
}

// Counted within its span.
constexpr int octet_of_half(int half) { return group_of_lane(half / 2) % 8 * 2 + half % 2; }

// The slice's part of an array that has `SpanBytes` for each span, repeated throughout that span.
template <int SpanBytes>
ALWAYS_INLINE Bytes repeat_by_span(int index, const void* array) {
  return Bytes(by_span(index, [&](int span) {
    const std::byte* from = static_cast<const std::byte*>(array) + span * SpanBytes;
    if constexpr (SpanBytes == 4) return _mm256_set1_epi32(read<int32_t>(from));
    if constexpr (SpanBytes == 8) return _mm256_set1_epi64x(read<int64_t>(from));
    if constexpr (SpanBytes == 16) return _mm256_broadcastsi128_si256(read<__m128i>(from));
  }));
}

// Of an array that has a word for each group, word `Place{}(lane)` for each lane.
template <class Place>
ALWAYS_INLINE Words pick_words(int index, const void* array, Place place) {
  const auto words = read<Register>(static_cast<const std::byte*>(array) + index * sizeof(Words));
  const auto places = Register(tabulated<Words>(place));
#if ISA_LANES == 8
  return Words(_mm256_permutevar8x32_epi32(words, places));
#else
  return Words(_mm512_permutexvar_epi32(places, words));
#endif
}

// For each octet, the bits of `bytes` from bit `Start{}(octet)` on, moved to bit `To`. What lies
// around them is for the caller to mask.
template <int To, class Start>
ALWAYS_INLINE Halves octet_fields(Bytes bytes, Start) {
  const auto pairs = Halves(pick_bytes(bytes, tabulated<Bytes>([](int i) {
                                         return (Start{}(octet_of_half(i / 2)) / 8 + i % 2) % 16;
                                       })));
  const auto factors =
      tabulated<Halves>([](int half) { return 1 << (To - Start{}(octet_of_half(half)) % 8); });
  return Halves(WIDE(mullo_epi16)(Register(pairs), Register(factors)));
}

// For each octet, its byte among its span's 16.
ALWAYS_INLINE Halves octet_bytes(Bytes bytes) {
  return Halves(pick_bytes(
      bytes, tabulated<Bytes>([](int i) { return i % 2 == 0 ? octet_of_half(i / 2) : 128; })));
}

// The low byte of each lane's first or second half, four times.
template <int Half>
ALWAYS_INLINE Bytes fill_lanes(Halves halves) {
  return pick_bytes(Bytes(halves),
                    tabulated<Bytes>([](int i) { return i % 16 / 4 * 4 + 2 * Half; }));
}

ALWAYS_INLINE Halves group_words(int index, const void* array) {
  return Halves(pick_words(index, array, [](int lane) { return group_of_lane(lane); }));
}

// The first or second word of each of IQ2_XXS's runs.
template <int Word>
ALWAYS_INLINE Bytes run_words(int index, const spw::IQ2_XXS& block) {
  return Bytes(
      pick_words(index, block.runs, [](int lane) { return group_of_lane(lane) / 2 * 2 + Word; }));
}

// In each lane, its run's 28 bits of signs and then the factor.
ALWAYS_INLINE Bytes run_tails(int index, const spw::IQ2_XXS& block) {
  return run_words<1>(index, block);
}
ALWAYS_INLINE Bytes run_tails(int index, const spw::IQ3_XXS& block) {
  return repeat_by_span<16>(index, block.tails);
}

// The number of each octet's point; where a point is 4 weights, of its first or second one.
template <int Point = 0, class Block>
ALWAYS_INLINE Halves point_numbers(int index, const Block& block) {
  if constexpr (Block::type == SPW_TYPE_IQ2_XS) {
    return group_words(index, block.octets) & 511;
  } else if constexpr (Block::type == SPW_TYPE_IQ2_XXS) {
    return octet_bytes(run_words<0>(index, block));
  } else if constexpr (Block::Codebook::width == 4) {
    const Halves both = group_words(index, block.low);
    const Halves low = Point == 0 ? both & 255 : both >> 8;
    if constexpr (Block::type == SPW_TYPE_IQ3_S) {
      const auto start = [](int octet) { return 2 * octet + Point; };
      return low | (octet_fields<8>(repeat_by_span<4>(index, block.high), start) & 256);
    }
    return low;
  } else {
    const auto start = [](int octet) {
      if (Block::type == SPW_TYPE_IQ1_S) return octet / 4 * 16 + octet % 4 * 3;
      return octet * (Block::type == SPW_TYPE_IQ1_M ? 4 : 2);
    };
    const Halves tops =
        octet_fields<8>(repeat_by_span<sizeof block.high / 2>(index, block.high), start);
    return octet_bytes(repeat_by_span<16>(index, block.low)) |
           (tops & uint16_t{Block::Codebook::size - 256});
  }
}

// Otherwise it stores seven signs of each octet, and the eighth makes their count even.
template <class Block>
inline constexpr bool stores_all_signs = requires(Block block) {
  block.sign_bits;
};

// The signs of each octet that are stored.
template <class Block>
ALWAYS_INLINE Halves stored_signs(int index, const Block& block) {
  if constexpr (stores_all_signs<Block>) {
    return octet_bytes(repeat_by_span<16>(index, block.sign_bits));
  } else if constexpr (Block::type == SPW_TYPE_IQ2_XS) {
    return group_words(index, block.octets) >> 9;
  } else {
    const auto start = [](int octet) { return octet / 4 * 32 + octet % 4 * 7; };
    return octet_fields<9>(run_tails(index, block), start) >> 9;
  }
}

// In each lane, the word of `bytes` from bit `Start{}(group)` on. Groups count within their span.
template <class Start>
ALWAYS_INLINE Words group_fields(Bytes bytes, Start) {
  return Words(bytes) >>
         tabulated<Words>([](int lane) { return Start{}(group_of_lane(lane) % 8); });
}

// In each lane, IQ1_S's 16 bits for its run.
ALWAYS_INLINE Words run_halves(int index, const spw::IQ1_S& block) {
  return Words(pick_bytes(repeat_by_span<8>(index, block.high), tabulated<Bytes>([](int i) {
                            return i % 4 < 2 ? i % 16 / 4 * 2 + i % 4 : 128;
                          })));
}

template <class Block>
ALWAYS_INLINE Words group_factors(int index, const Block& block) {
  if constexpr (Block::type == SPW_TYPE_IQ2_XS || Block::type == SPW_TYPE_IQ2_S) {
    const auto start = [](int group) { return 4 * group; };
    return group_fields(repeat_by_span<4>(index, block.factors), start) & 15;
  } else if constexpr (Block::type == SPW_TYPE_IQ3_S) {
    const Words shifts = tabulated<Words>([](int lane) { return group_of_lane(lane) / 2 * 4; });
    return (Words{} + read<uint32_t>(block.factors)) >> (shifts + 16 * index) & 15;
  } else if constexpr (Block::type == SPW_TYPE_IQ1_M) {
    const auto start = [](int group) { return group / 4 * 16 + group % 4 * 3; };
    return group_fields(repeat_by_span<4>(index, block.factors), start) & 7;
  } else if constexpr (Block::type == SPW_TYPE_IQ1_S) {
    return run_halves(index, block) >> 12 & 7;
  } else {
    return Words(run_tails(index, block)) >> 28;
  }
}

}  // namespace cpu::ISA
