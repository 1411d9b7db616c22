// What the descriptions of weight formats are made of, for host and device code alike.
#pragma once

#include <cstdint>
#include <cstring>

#ifdef __CUDACC__
#include <cuda_fp16.h>
#define SPW_INLINE __host__ __device__ __forceinline__
#else
#define SPW_INLINE inline
#endif

namespace spw {

inline constexpr int group_weights = 16;

SPW_INLINE float float_from_bits(uint32_t bits) {
  float value = 0;
  memcpy(&value, &bits, sizeof value);
  return value;
}

SPW_INLINE float float_from_half(uint16_t half) {
#ifdef __CUDA_ARCH__
  return __half2float(__ushort_as_half(half));
#else
  const uint32_t sign = (half & 0x8000U) << 16;
  const uint32_t rest = half & 0x7fffU;
  if (rest >= 0x7c00) return float_from_bits(sign | 0x7f800000U | rest << 13);
  if (rest >= 0x0400) return float_from_bits(sign | ((rest << 13) + (112U << 23)));
  return static_cast<float>(rest) * (sign != 0 ? -0x1p-24F : 0x1p-24F);
#endif
}

template <int32_t Type, int Weights>
struct Format {
  static constexpr int32_t type = Type;
  static constexpr int weights = Weights;
  static constexpr bool quantised = Weights > 1;
};

// Weight i of a run of 2 * Bytes: the low nibbles come first, then the high ones.
template <int Bytes>
SPW_INLINE int nibble(const uint8_t* bytes, int i) {
  return bytes[i / (2 * Bytes) * Bytes + i % Bytes] >> (i / Bytes % 2 * 4) & 15;
}

// Two bits of weight i: each 32 bytes hold 128 weights, as four planes.
SPW_INLINE int crumb(const uint8_t* bytes, int i) {
  return bytes[i / 128 * 32 + i % 32] >> (i / 32 % 4 * 2) & 3;
}

// One bit of weight i: 32 bytes hold 256 weights, as eight planes.
SPW_INLINE int plane_bit(const uint8_t* bytes, int i) { return bytes[i % 32] >> (i / 32) & 1; }

SPW_INLINE int serial_bit(const uint8_t* bytes, int i) { return bytes[i / 8] >> (i % 8) & 1; }

}  // namespace spw
