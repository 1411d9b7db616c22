// Activations that a block packs for itself, in shared memory. A thread takes one group.
#pragma once

#include "common.cuh"

namespace spw::cuda {

inline constexpr int staging_threads = 256;
inline constexpr int staged_columns = staging_threads * group_weights;
inline constexpr uint64_t float_types = FormatList<F32, F16, BF16>::mask;

// The forms of `Packed`, for a stretch of one row.
struct Staged {
  int4 quants[staging_threads];
  float2 scales[staging_threads];
  alignas(16) float floats[staged_columns];

  __device__ Packed packed(int columns) { return {1, columns, 0, quants, scales, floats}; }
};

// A group of a row, with zeros beyond its end.
__device__ __forceinline__ void load_group(float (&x)[group_weights], const float* from, int left) {
  if (left >= group_weights && reinterpret_cast<uint64_t>(from) % 16 == 0) {
#pragma unroll
    for (int i = 0; i < group_weights; i += 4) {
      const float4 four = *reinterpret_cast<const float4*>(from + i);
      x[i] = four.x, x[i + 1] = four.y, x[i + 2] = four.z, x[i + 3] = four.w;
    }
  } else {
#pragma unroll
    for (int i = 0; i < group_weights; ++i) x[i] = i < left ? from[i] : 0;
  }
}

__device__ __forceinline__ void stage_quants(Staged& staged, const float (&x)[group_weights]) {
  unsigned bits = 0;
#pragma unroll
  for (const float value : x) bits = max(bits, magnitude_bits(value));
  const float largest = __uint_as_float(bits);
  const float inverse = largest > 1e-35F ? 127 / largest : 0;
  int words[4] = {};
  int sum = 0;
#pragma unroll
  for (int i = 0; i < group_weights; ++i) {
    const int quant = __float2int_rn(x[i] * inverse);
    words[i / 4] |= (quant & 255) << i % 4 * 8;
    sum += quant;
  }
  const float step = largest * (1.0F / 127);
  staged.quants[group_place(threadIdx.x)] = {words[0], words[1], words[2], words[3]};
  staged.scales[group_place(threadIdx.x)] = {step, step * sum};
}

__device__ __forceinline__ void stage_floats(Staged& staged, const float (&x)[group_weights]) {
#pragma unroll
  for (int i = 0; i < group_weights; ++i) staged.floats[threadIdx.x * group_weights + i] = x[i];
}

}  // namespace spw::cuda
