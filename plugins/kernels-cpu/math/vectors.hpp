// Vectors of the instruction set's width: 4, 8 or 16 lanes of 32 bits.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>

#if ISA_LANES > 4
#include <immintrin.h>
#endif

#include "../math.hpp"
#include "spillway/formats.hpp"

#define ALWAYS_INLINE [[gnu::always_inline]] inline
// A loop over an array that must stay in registers.
#define UNROLLED _Pragma("GCC unroll 16")

namespace cpu::ISA {

inline constexpr int lanes = ISA_LANES;

using Floats = float __attribute__((vector_size(4 * lanes)));
using Ints = int32_t __attribute__((vector_size(4 * lanes)));
using Words = uint32_t __attribute__((vector_size(4 * lanes)));
using Shorts = int16_t __attribute__((vector_size(4 * lanes)));
using Bytes = uint8_t __attribute__((vector_size(4 * lanes)));
using FourFloats = float __attribute__((vector_size(16)));

template <class Value>
ALWAYS_INLINE Value read(const void* from) {
  Value value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class Value>
ALWAYS_INLINE void write(void* to, Value value) {
  std::memcpy(to, &value, sizeof value);
}

enum class Level { l2 = 2, l1 = 3 };  // of the cache, as __builtin_prefetch counts

// The bytes need not exist.
template <Level level = Level::l2>
ALWAYS_INLINE void prefetch(const void* address, uint64_t ahead, uint64_t bytes) {
  UNROLLED for (uint64_t i = 0; i < bytes; i += cache_line_bytes) {
    __builtin_prefetch(reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(address) + ahead + i), 0,
                       static_cast<int>(level));
  }
}

// The lanes that `Lane` names, counted through `a` and then `b`. GCC 11 lacks Clang's builtin.
template <int... Lane, class Vector>
ALWAYS_INLINE Vector shuffled(Vector a, Vector b) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, Lane...);
#else
  return __builtin_shuffle(a, b, Ints{Lane...});
#endif
}

ALWAYS_INLINE Floats splat(float value) { return value - Floats{}; }
ALWAYS_INLINE Floats to_floats(Ints values) { return __builtin_convertvector(values, Floats); }
ALWAYS_INLINE Floats larger(Floats a, Floats b) { return a > b ? a : b; }  // b, if either is NaN
ALWAYS_INLINE Floats magnitude(Floats values) { return Floats(Words(values) & 0x7fffffff); }

ALWAYS_INLINE Floats load(const float* from) { return read<Floats>(from); }
ALWAYS_INLINE Floats load(const spw::F32* from) { return read<Floats>(from); }

#if ISA_LANES == 4

ALWAYS_INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return a * b + c; }
ALWAYS_INLINE Floats subtract_product(Floats c, Floats a, Floats b) { return c - a * b; }

template <class Element>
ALWAYS_INLINE Floats load(const Element* from) {
  return to_floats(Ints{from[0], from[1], from[2], from[3]});
}

template <class Half>
ALWAYS_INLINE Words load_bits(const Half* from) {
  using FourHalves = uint16_t __attribute__((vector_size(8)));
  return __builtin_convertvector(read<FourHalves>(from), Words);
}

ALWAYS_INLINE Floats load(const spw::BF16* from) { return Floats(load_bits(from) << 16); }

ALWAYS_INLINE Floats load(const spw::F16* from) {
  const Words bits = load_bits(from);
  const auto rest = Ints(bits & 0x7fff);
  const Ints normal = (rest << 13) + (rest >= 0x7c00 ? Ints{} + (224 << 23) : Ints{} + (112 << 23));
  const Ints size = rest < 0x0400 ? Ints(to_floats(rest) * 0x1p-24F) : normal;
  return Floats(Words(size) | (bits & 0x8000) << 16);
}

// The sum of each vector's lanes.
ALWAYS_INLINE FourFloats sums(Floats a, Floats b, Floats c, Floats d) {
  const auto lane = [&](int i) { return FourFloats{a[i], b[i], c[i], d[i]}; };
  return (lane(0) + lane(2)) + (lane(1) + lane(3));
}

#else

#if ISA_LANES == 8
#define WIDE(name) _mm256_##name
using Register = __m256i;
using HalfRegister = __m128i;
ALWAYS_INLINE __m256 fold(Floats values) { return values; }
ALWAYS_INLINE __m128i read_quarter(const void* from) { return _mm_loadu_si64(from); }
#else
#define WIDE(name) _mm512_##name
using Register = __m512i;
using HalfRegister = __m256i;
ALWAYS_INLINE __m256 fold(Floats values) {
  return _mm512_castps512_ps256(values) + _mm512_extractf32x8_ps(values, 1);
}
ALWAYS_INLINE __m128i read_quarter(const void* from) { return read<__m128i>(from); }
#endif

ALWAYS_INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return WIDE(fmadd_ps)(a, b, c); }
ALWAYS_INLINE Floats subtract_product(Floats c, Floats a, Floats b) {
  return WIDE(fnmadd_ps)(a, b, c);
}

ALWAYS_INLINE Floats load(const spw::F16* from) { return WIDE(cvtph_ps)(read<HalfRegister>(from)); }
ALWAYS_INLINE Floats load(const spw::BF16* from) {
  return Floats(Words(WIDE(cvtepu16_epi32)(read<HalfRegister>(from))) << 16);
}
ALWAYS_INLINE Floats load(const int16_t* from) {
  return to_floats(Ints(WIDE(cvtepi16_epi32)(read<HalfRegister>(from))));
}
ALWAYS_INLINE Floats load(const int8_t* from) {
  return to_floats(Ints(WIDE(cvtepi8_epi32)(read_quarter(from))));
}

ALWAYS_INLINE FourFloats sums(Floats a, Floats b, Floats c, Floats d) {
  const Floats ab = WIDE(unpacklo_ps)(a, b) + WIDE(unpackhi_ps)(a, b);
  const Floats cd = WIDE(unpacklo_ps)(c, d) + WIDE(unpackhi_ps)(c, d);
  const __m256 all = fold(WIDE(shuffle_ps)(ab, cd, 0x44) + WIDE(shuffle_ps)(ab, cd, 0xee));
  return _mm256_castps256_ps128(all) + _mm256_extractf128_ps(all, 1);
}

#endif

// With the same bits as `sums` gives.
ALWAYS_INLINE float sum(Floats values) { return sums(values, values, values, values)[0]; }

ALWAYS_INLINE float largest(Floats values) {
  FourFloats best = read<FourFloats>(&values);
  UNROLLED for (int i = 4; i < lanes; i += 4) {
    const FourFloats next{values[i], values[i + 1], values[i + 2], values[i + 3]};
    best = best > next ? best : next;
  }
  return std::max(std::max(best[0], best[1]), std::max(best[2], best[3]));
}

// The first `count` elements, or a whole vector of them, and then zeros.
template <class Element>
ALWAYS_INLINE Floats load(const Element* from, uint64_t count) {
  if (count >= lanes) [[likely]] {
    return load(from);
  }
  Element padded[lanes] = {};
#if ISA_LANES == 16
  const __mmask64 mask = (uint64_t{1} << count * sizeof(Element)) - 1;
  const __m512i bytes = _mm512_maskz_loadu_epi8(mask, from);
  std::memcpy(static_cast<void*>(padded), &bytes, sizeof padded);
#else
  std::memcpy(padded, from, count * sizeof(Element));
#endif
  return load(padded);
}

ALWAYS_INLINE void write(float* to, Floats values, uint64_t count) {
  if (count >= lanes) [[likely]] {
    write(to, values);
  } else {
    const Floats copy = values;
    std::memcpy(to, &copy, count * sizeof(float));
  }
}

// To the nearest, for magnitudes below 2^22.
ALWAYS_INLINE Ints rounded(Floats values) {
  return Ints(Words(values + 0x1.8p23F) - Words(splat(0x1.8p23F)));
}

// Within 2 units of the last place. It is 0 below -87, and stops growing at 88.
ALWAYS_INLINE Floats exponential(Floats power) {
  const Floats x = larger(splat(-87), power > 88.0F ? splat(88) : power);
  const Ints twos = rounded(x * 1.44269504F);
  // ln 2 in two parts, of which the first multiplies exactly.
  Floats rest = subtract_product(x, to_floats(twos), splat(0.693359375F));
  rest = subtract_product(rest, to_floats(twos), splat(-2.12194440e-4F));
  Floats series = splat(1.0F / 5040);
  UNROLLED for (const float term :
                {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F}) {
    series = multiply_add(series, rest, splat(term));
  }
  return power < -87.0F ? Floats{} : series * Floats(Words(twos + 127) << 23);
}

// values * sigmoid(power)
ALWAYS_INLINE Floats times_sigmoid(Floats values, Floats power) {
  return values / (1.0F + exponential(-power));
}

inline float sum_of_squares(const float* values, uint64_t count) {
  Floats squares{};
  for (uint64_t i = 0; i < count; i += lanes) {
    const Floats x = load(values + i, count - i);
    squares = multiply_add(x, x, squares);
  }
  return sum(squares);
}

// 1 / sqrt(mean(values^2) + epsilon)
inline float inverse_rms(const float* values, uint64_t count, float epsilon) {
  return 1 / std::sqrt(sum_of_squares(values, count) / static_cast<float>(count) + epsilon);
}

}  // namespace cpu::ISA
