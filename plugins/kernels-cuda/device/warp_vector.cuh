// Norms, rotations and rounding of a vector of any size, which one warp works on in memory.
#pragma once

#include "cache.cuh"

namespace spw::cuda {

// The cosine and sine, times `gain`. A float has too few digits for the angle at a late position.
__device__ __forceinline__ float2 rotation_at(int position, float frequency, float gain) {
  const double turns = position * static_cast<double>(frequency) * 0.15915494309189535;
  float2 result;
  sincospif(2 * static_cast<float>(turns - rint(turns)), &result.y, &result.x);
  return {result.x * gain, result.y * gain};
}

__device__ __forceinline__ void rotate_pairs(float* x, const Rotary& rotary, int position) {
  for (int pair = threadIdx.x % warp_lanes; pair < rotary.pairs; pair += warp_lanes) {
    const float2 turn = rotation_at(position, rotary.frequencies[pair], rotary.gain);
    float& a = x[rotary.halves ? pair : 2 * pair];
    float& b = x[rotary.halves ? pair + rotary.pairs : 2 * pair + 1];
    const float turned = a * turn.x - b * turn.y;
    b = a * turn.y + b * turn.x;
    a = turned;
  }
  __syncwarp();
}

// A cached vector is its elements as F16, and then their scale.
__device__ __forceinline__ float cached_element(const void* vector, int at) {
  return __half2float(static_cast<const __half*>(vector)[at]);
}

__device__ __forceinline__ float cached_scale(const char* vector, int size) {
  return *reinterpret_cast<const float*>(vector + 2 * size);
}

// The sum of `count` values, weighted by the softmax of their logits.
template <class Logit, class Value>
__device__ __forceinline__ float pooled(int count, Logit logit, Value value) {
  float top = -INFINITY;
#pragma unroll 4
  for (int i = 0; i < count; ++i) top = max(top, logit(i));
  float sum = 0;
  float total = 0;
#pragma unroll 4
  for (int i = 0; i < count; ++i) {
    const float weight = expf(logit(i) - top);
    sum = fmaf(weight, value(i), sum);
    total += weight;
  }
  return sum / total;
}

// The whole warp calls each function.
struct WarpVector {
  // Calls `visit(element, its index)`.
  template <class Visitor>
  __device__ __forceinline__ void for_each(Visitor visit) const {
#pragma unroll 4
    for (int at = threadIdx.x % warp_lanes; at < size; at += warp_lanes) visit(elements[at], at);
    __syncwarp();
  }

  __device__ __forceinline__ void load(const float* from) const {
    for_each([&](float& x, int at) { x = from[at]; });
  }

  __device__ __forceinline__ void centre() const {
    float sum = 0;
    for_each([&](float x, int) { sum += x; });
    const float mean = lane_sum(sum) / size;
    for_each([&](float& x, int) { x -= mean; });
  }

  __device__ __forceinline__ float inverse_rms(float epsilon) const {
    float sum = 0;
    for_each([&](float x, int) { sum = fmaf(x, x, sum); });
    return rsqrtf(lane_sum(sum) / size + epsilon);
  }

  // Does nothing without factors.
  __device__ __forceinline__ void normalise(const float* factors, float epsilon) const {
    if (factors == nullptr) return;
    const float norm = inverse_rms(epsilon);
    for_each([&](float& x, int at) { x *= norm * factors[at]; });
  }

  __device__ __forceinline__ void rotate_end(const Rotary& rotary, int position) const {
    rotate_pairs(elements + size - 2 * rotary.pairs, rotary, position);
  }

  // Returns their scale.
  __device__ __forceinline__ float store_halves(void* to) const {
    unsigned largest = 0;
    for_each([&](float x, int) { largest = max(largest, magnitude_bits(x)); });
    const float scale = half_scale(lane_max(largest));
    const float inverse = 1 / scale;
    for_each([&](float x, int at) { static_cast<__half*>(to)[at] = __float2half(x * inverse); });
    return scale;
  }

  __device__ __forceinline__ void store_cached(char* to) const {
    const float scale = store_halves(to);
    if (threadIdx.x % warp_lanes == 0) *reinterpret_cast<float*>(to + 2 * size) = scale;
  }

  float* elements;
  int size;
};

}  // namespace spw::cuda
