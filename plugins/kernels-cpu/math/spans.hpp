// What unpackers are made of. A chunk is two spans of 128 columns, and a span is four runs of 32.
// An AVX2 slice is one span. An AVX-512 slice is both, side by side, so one text serves both sets.
#pragma once

#include "slice.hpp"

namespace cpu::ISA {

// `part(span)` gives 32 bytes for each span of slice `index`.
template <class Part>
ALWAYS_INLINE Words by_span([[maybe_unused]] int index, Part part) {
#if ISA_LANES == 8
  return Words(part(index));
#else
  return Words(_mm512_inserti64x4(_mm512_castsi256_si512(part(0)), part(1), 1));
#endif
}

ALWAYS_INLINE Words read_spans(int index, const uint8_t* bytes, int span_bytes) {
  return by_span(index, [&](int span) { return read<__m256i>(bytes + span * span_bytes); });
}

// The low nibbles of the 16 bytes at `place(span)`, and then the high ones.
template <class Place>
ALWAYS_INLINE Words split_nibbles(int index, Place place) {
  const Words twice = by_span(
      index, [&](int span) { return _mm256_broadcastsi128_si256(read<__m128i>(place(span))); });
  const Words shifts =
      by_span(index, [](int) { return _mm256_setr_epi32(0, 0, 0, 0, 4, 4, 4, 4); });
  return twice >> shifts & 0x0f0f0f0f;
}

// Each of the 32 bits of `bits(span)` as a byte: 255 where it is set.
template <class Bits>
ALWAYS_INLINE Bytes spread_bits([[maybe_unused]] int index, Bits bits) {
#if ISA_LANES == 8
  constexpr int64_t ones = 0x0101010101010101;
  const auto copies = Bytes(_mm256_shuffle_epi8(_mm256_set1_epi32(static_cast<int>(bits(index))),
                                                _mm256_setr_epi64x(0, ones, 2 * ones, 3 * ones)));
  const auto places = Bytes(_mm256_set1_epi64x(static_cast<int64_t>(0x8040201008040201)));
  return Bytes((copies & places) == places);
#else
  return Bytes(_mm512_movm_epi8(uint64_t{bits(0)} | uint64_t{bits(1)} << 32));
#endif
}

// Bit `run` of each byte's nibble `span`, as that byte's lowest bit.
ALWAYS_INLINE Words plane_bits(int index, const uint8_t* bytes, int run) {
  const Words shifts = by_span(index, [&](int span) { return _mm256_set1_epi32(4 * span + run); });
  return read_spans(index, bytes, 0) >> shifts & 0x01010101;
}

// One signed byte for each `Groups` groups of the chunk, as floats in the order of the lanes.
template <int Groups>
ALWAYS_INLINE Floats by_lane(int index, __m128i factors) {
  const auto source = [&](int lane) {
    return static_cast<char>((index * lanes + group_of_lane(lane)) / Groups);
  };
  const __m128i order = _mm_setr_epi8(
      source(0), source(1), source(2), source(3), source(4), source(5), source(6), source(7),
      source(8), source(9), source(10), source(11), source(12), source(13), source(14), source(15));
  return to_floats(Ints(WIDE(cvtepi8_epi32)(_mm_shuffle_epi8(factors, order))));
}

ALWAYS_INLINE Floats splat_half(uint16_t half) {
#if ISA_LANES == 8
  return _mm256_cvtph_ps(_mm_set1_epi16(static_cast<int16_t>(half)));
#else
  return _mm512_cvtph_ps(_mm256_set1_epi16(static_cast<int16_t>(half)));
#endif
}

// A half from each of the chunk's blocks, in the order of the lanes.
template <class Block>
ALWAYS_INLINE Floats block_halves([[maybe_unused]] int index, const Block* blocks,
                                  uint16_t Block::*member) {
  const auto four = [&](int span) {
    const auto half = [&](int run) {
      return uint64_t{blocks[(4 * span + run) / (Block::weights / 32)].*member} << 16 * run;
    };
    return static_cast<int64_t>(half(0) | half(1) | half(2) | half(3));
  };
#if ISA_LANES == 8
  return _mm256_cvtph_ps(_mm_set1_epi64x(four(index)));
#else
  return _mm512_cvtph_ps(_mm256_set_m128i(_mm_set1_epi64x(four(1)), _mm_set1_epi64x(four(0))));
#endif
}

// `run(i)` gives the bytes of each span's run i, in the order of their columns.
template <class Run>
ALWAYS_INLINE Slice make_slice(Floats scales, Run run, Floats shifts = Floats{}) {
  Register runs[4];
  UNROLLED for (int i = 0; i < 4; ++i) runs[i] = Register(run(i));
  const Register low01 = WIDE(unpacklo_epi32)(runs[0], runs[1]);
  const Register high01 = WIDE(unpackhi_epi32)(runs[0], runs[1]);
  const Register low23 = WIDE(unpacklo_epi32)(runs[2], runs[3]);
  const Register high23 = WIDE(unpackhi_epi32)(runs[2], runs[3]);
  return {
      {Words(WIDE(unpacklo_epi64)(low01, low23)), Words(WIDE(unpackhi_epi64)(low01, low23)),
       Words(WIDE(unpacklo_epi64)(high01, high23)), Words(WIDE(unpackhi_epi64)(high01, high23))},
      scales,
      shifts};
}

// The chunk's run i is the low nibbles of the 16 bytes at `place(i)`, and then the high ones.
template <class Place>
ALWAYS_INLINE Slice nibble_slice(int index, Floats scales, Place place) {
#if ISA_LANES == 8
  return make_slice(scales, [&](int run) {
    return split_nibbles(index, [&](int span) { return place(4 * span + run); });
  });
#else
  // Transposing the bytes before they are split takes half the shuffles.
  const auto span = [&](int first) {
    const auto run = [&](int i) { return read<__m128i>(place(first + i)); };
    if (place(1) == place(0) + 16) return read<__m512i>(place(first));
    const __m512i two = _mm512_inserti32x4(_mm512_castsi128_si512(run(0)), run(1), 1);
    return _mm512_inserti32x4(_mm512_inserti32x4(two, run(2), 2), run(3), 3);
  };
  constexpr Words firsts{0, 4, 8, 12, 0, 4, 8, 12, 16, 20, 24, 28, 16, 20, 24, 28};
  const Words nibbles =
      by_span(index, [](int) { return _mm256_setr_epi32(0, 0, 0, 0, 4, 4, 4, 4); });
  Slice slice{{}, scales, {}};
  UNROLLED for (int k = 0; k < 4; ++k) {
    const auto bytes = Words(_mm512_permutex2var_epi32(span(0), __m512i(firsts + k), span(4)));
    slice.planes[k] = bytes >> nibbles & 0x0f0f0f0f;
  }
  return slice;
#endif
}

// What the slices of a format hold. Each format's unpacker must say.
template <class Block>
inline constexpr Quants quants_of = Block::unknown_quants;

}  // namespace cpu::ISA
