// The one form in which quantised weights of any format meet activations.
#pragma once

#include "../math.hpp"
#include "vectors.hpp"

namespace cpu::ISA {

// Each lane holds one group of 16 columns: plane k has the group's bytes 4k to 4k + 3. So four
// integer dot products sum whole groups, and one multiplication scales all of them.
//   weight     = scale * byte - shift
//   activation = scale * byte, and shift is the sum of the group's bytes
struct Slice {
  Words planes[4];
  Floats scales;
  Floats shifts;
};

inline constexpr int chunk_slices = chunk_columns / spw::group_weights / lanes;

// The order that falls out of transposing within 128-bit lanes.
constexpr int group_of_lane(int lane) {
  return lanes == 4 ? lane : lane / 8 * 8 + lane % 4 * 2 + lane / 4 % 2;
}

// What the weights' bytes hold. AVX2 adds products in 16 bits for as long as they must fit.
enum class Quants { five_bits, six_bits, seven_bits, eight_bits, with_sign };

#if ISA_LANES == 4

template <Quants>
ALWAYS_INLINE Ints dot_groups(const Slice& weights, const Slice& in) {
  Ints total{};
  UNROLLED for (int k = 0; k < 4; ++k) {
    const auto even = [](Words bytes) { return Shorts(bytes << 8) >> 8; };
    const auto odd = [](Words bytes) { return Shorts(bytes) >> 8; };
    const Words pairs = Words(even(weights.planes[k]) * even(in.planes[k]) +
                              odd(weights.planes[k]) * odd(in.planes[k]));
    total += (Ints(pairs << 16) >> 16) + (Ints(pairs) >> 16);
  }
  return total;
}

#elif ISA_LANES == 8

template <Quants quants>
ALWAYS_INLINE Ints dot_groups(const Slice& weights, const Slice& in) {
  const auto pairs = [&](int k) {
    const auto w = __m256i(weights.planes[k]);
    const auto x = __m256i(in.planes[k]);
    if constexpr (quants == Quants::with_sign) {
      return Shorts(_mm256_maddubs_epi16(_mm256_abs_epi8(w), _mm256_sign_epi8(x, w)));
    }
    return Shorts(_mm256_maddubs_epi16(w, x));
  };
  const auto widen = [](Shorts x) {
    return Ints(_mm256_madd_epi16(__m256i(x), _mm256_set1_epi16(1)));
  };
  if constexpr (quants == Quants::five_bits) {
    return widen((pairs(0) + pairs(1)) + (pairs(2) + pairs(3)));
  }
  if constexpr (quants == Quants::six_bits) {
    return widen(pairs(0) + pairs(1)) + widen(pairs(2) + pairs(3));
  }
  return (widen(pairs(0)) + widen(pairs(1))) + (widen(pairs(2)) + widen(pairs(3)));
}

#else

template <Quants>
ALWAYS_INLINE Ints dot_groups(const Slice& weights, const Slice& in) {
  __m512i total = _mm512_setzero_si512();
  UNROLLED for (int k = 0; k < 4; ++k) {
    total = _mm512_dpbusd_epi32(total, __m512i(weights.planes[k]), __m512i(in.planes[k]));
  }
  return Ints(total);
}

#endif

template <Quants quants>
ALWAYS_INLINE Floats add_product(Floats total, const Slice& weights, const Slice& in) {
  const Floats scaled = to_floats(dot_groups<quants>(weights, in)) * weights.scales;
  return multiply_add(subtract_product(scaled, weights.shifts, in.shifts), in.scales, total);
}

}  // namespace cpu::ISA
