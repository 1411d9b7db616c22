// The one form in which quantised weights of any format meet activations.
#pragma once

#include <type_traits>

#include "../math.hpp"
#include "vectors.hpp"

namespace cpu::ISA {

// Each lane holds one group of 16 columns: plane k has the group's bytes 4k to 4k + 3. So four
// integer dot products sum whole groups, and one multiplication scales all of them.
//   weight     = scale * (byte - bias), or in a format with offsets scale * byte - shift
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

#if defined(__AVXVNNI__) || defined(__AVX512VNNI__)
#define ISA_VNNI 1
#else
#define ISA_VNNI 0
#endif

// What the weights' bytes hold. AVX2 adds products in 16 bits for as long as they must fit.
enum class Width { five_bits, six_bits, seven_bits, eight_bits, with_sign };

// What is taken from them.
enum class Zero { none, bias, offsets };

struct Quants {
  Width width;
  Zero zero;
  int bias;
};

constexpr Width width_of(int largest_byte) {
  if (ISA_VNNI) return Width::eight_bits;
  return largest_byte <= 32   ? Width::five_bits
         : largest_byte <= 64 ? Width::six_bits
                              : Width::seven_bits;
}

constexpr Quants biased(int largest_byte, int bias) {
  return {width_of(largest_byte), Zero::bias, bias};
}

constexpr Quants with_offsets(int largest_byte) {
  return {width_of(largest_byte), Zero::offsets, 0};
}

// VNNI wants unsigned bytes, where AVX2 has a way with signed ones.
inline constexpr Quants signed_bytes =
    ISA_VNNI ? biased(255, 128) : Quants{Width::with_sign, Zero::none, 0};

// A format whose unpacking is a long chain of dependent steps has two stages: `prepare` fills this
// for many slices before `unpack` takes the first, so that neither waits for its operands.
template <class Block>
struct Prepared {};

template <class Block>
inline constexpr bool two_stages = !std::is_empty_v<Prepared<Block>>;

// Where one chunk would fill only half of a vector.
template <class Block>
inline constexpr bool prepared_in_pairs = false;

#if ISA_LANES == 4

template <Width>
ALWAYS_INLINE Ints dot_groups(const Slice& weights, const Slice& in, Ints total = Ints{}) {
  UNROLLED for (int k = 0; k < 4; ++k) {
    const auto even = [](Words bytes) { return Shorts(bytes << 8) >> 8; };
    const auto odd = [](Words bytes) { return Shorts(bytes) >> 8; };
    const Words pairs = Words(even(weights.planes[k]) * even(in.planes[k]) +
                              odd(weights.planes[k]) * odd(in.planes[k]));
    total += (Ints(pairs << 16) >> 16) + (Ints(pairs) >> 16);
  }
  return total;
}

#elif ISA_VNNI

template <Width>
ALWAYS_INLINE Ints dot_groups(const Slice& weights, const Slice& in, Ints total = Ints{}) {
  UNROLLED for (int k = 0; k < 4; ++k) {
    const auto w = Register(weights.planes[k]);
    const auto x = Register(in.planes[k]);
#if ISA_LANES == 8
    total = Ints(_mm256_dpbusd_avx_epi32(Register(total), w, x));
#else
    total = Ints(_mm512_dpbusd_epi32(Register(total), w, x));
#endif
  }
  return total;
}

#else

template <Width width>
ALWAYS_INLINE Ints dot_groups(const Slice& weights, const Slice& in, Ints total = Ints{}) {
  const auto pairs = [&](int k) {
    const auto w = __m256i(weights.planes[k]);
    const auto x = __m256i(in.planes[k]);
    if constexpr (width == Width::with_sign) {
      return Shorts(_mm256_maddubs_epi16(_mm256_abs_epi8(w), _mm256_sign_epi8(x, w)));
    }
    return Shorts(_mm256_maddubs_epi16(w, x));
  };
  const auto widen = [](Shorts x) {
    return Ints(_mm256_madd_epi16(__m256i(x), _mm256_set1_epi16(1)));
  };
  if constexpr (width == Width::five_bits) {
    return total + widen((pairs(0) + pairs(1)) + (pairs(2) + pairs(3)));
  }
  if constexpr (width == Width::six_bits) {
    return total + widen(pairs(0) + pairs(1)) + widen(pairs(2) + pairs(3));
  }
  return total + (widen(pairs(0)) + widen(pairs(1))) + (widen(pairs(2)) + widen(pairs(3)));
}

#endif

// `dots` are whole numbers with the bias taken out, so they are exact however they were reached.
template <Zero zero>
ALWAYS_INLINE Floats add_scaled(Floats total, Floats dots, const Slice& weights, const Slice& in) {
  Floats scaled = dots * weights.scales;
  if constexpr (zero == Zero::offsets) scaled = subtract_product(scaled, weights.shifts, in.shifts);
  return multiply_add(scaled, in.scales, total);
}

template <Quants quants>
ALWAYS_INLINE Floats add_product(Floats total, const Slice& weights, const Slice& in) {
  Floats dots = to_floats(dot_groups<quants.width>(weights, in));
  if constexpr (quants.zero == Zero::bias) {
    dots = subtract_product(dots, splat(quants.bias), in.shifts);
  }
  return add_scaled<quants.zero>(total, dots, weights, in);
}

template <Quants>
ALWAYS_INLINE const Slice& as_slice(const Slice& slice) {
  return slice;
}

#if ISA_LANES == 8

// Weights whose signs are still apart. One token takes them on itself, which needs no bias.
struct SignsApart {
  Slice magnitudes;  // at most the format's bias
  Words signs[4];    // bytes that are not 0
};

ALWAYS_INLINE Words with_signs(Words bytes, Words signs) {
  return Words(_mm256_sign_epi8(__m256i(bytes), __m256i(signs)));
}

template <Quants quants>
ALWAYS_INLINE Floats add_product(Floats total, const SignsApart& weights, Slice in) {
  UNROLLED for (int k = 0; k < 4; ++k) in.planes[k] = with_signs(in.planes[k], weights.signs[k]);
  return add_product<Quants{width_of(quants.bias), Zero::none, 0}>(total, weights.magnitudes, in);
}

template <Quants quants>
ALWAYS_INLINE Slice as_slice(const SignsApart& weights) {
  Slice slice = weights.magnitudes;
  UNROLLED for (int k = 0; k < 4; ++k) {
    slice.planes[k] =
        Words(Bytes(with_signs(slice.planes[k], weights.signs[k])) + uint8_t{quants.bias});
  }
  return slice;
}

#endif

}  // namespace cpu::ISA
