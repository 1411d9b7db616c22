// What all kernels share: overlapped launches, warp reductions and rounding.
#pragma once

#include <cuda_bf16.h>

#include "jobs.hpp"

namespace spw::cuda {

inline constexpr int warp_lanes = 32;
inline constexpr unsigned all_lanes = 0xffffffffU;

template <class Count>
__host__ __device__ constexpr unsigned units_for(Count count, int unit) {
  return static_cast<unsigned>((count + unit - 1) / unit);
}

// Every kernel calls both. Before `await_earlier_kernels` it writes no global memory, and reads
// only what no operation writes.
__device__ __forceinline__ void admit_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

__device__ __forceinline__ void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

__device__ __forceinline__ void prefetch_line(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// Over each run of `Lanes` neighbouring lanes; all of them get the result.
template <int Lanes = warp_lanes, class Number>
__device__ __forceinline__ Number lane_sum(Number value) {
#pragma unroll
  for (int step = Lanes / 2; step > 0; step /= 2) value += __shfl_xor_sync(all_lanes, value, step);
  return value;
}

template <int Lanes = warp_lanes, class Number>
__device__ __forceinline__ Number lane_max(Number value) {
#pragma unroll
  for (int step = Lanes / 2; step > 0; step /= 2) {
    value = max(value, __shfl_xor_sync(all_lanes, value, step));
  }
  return value;
}

// Ordered as magnitudes are, but with NaN on top, so that a maximum does not hide one.
__device__ __forceinline__ unsigned magnitude_bits(float value) {
  return __float_as_uint(value) & 0x7fffffffU;
}

// Ordered as the values are, with -0 as 0. NaN is not allowed.
__device__ __forceinline__ unsigned ordered_bits(float value) {
  const unsigned bits = __float_as_uint(value + 0.0F);
  return bits >> 31 ? ~bits : bits | 1U << 31;
}

__device__ __forceinline__ float nan_lowest(float value) { return fmaxf(value, -INFINITY); }

__device__ __forceinline__ unsigned bf16_pair(float low, float high) {
  const __nv_bfloat162_raw pair = __floats2bfloat162_rn(low, high);
  return pair.x | unsigned{pair.y} << 16;
}

// Four columns of a row, with zeros beyond its end.
__device__ __forceinline__ float4 load_four(const float* row, int column, int columns, bool whole) {
  if (whole) return column < columns ? *reinterpret_cast<const float4*>(row + column) : float4{};
  const auto at = [&](int i) { return column + i < columns ? row[column + i] : 0.0F; };
  return {at(0), at(1), at(2), at(3)};
}

// Two neighbouring columns, at once where they are aligned.
__device__ __forceinline__ void store_two(float* to, float2 two) {
  if (reinterpret_cast<uint64_t>(to) % 8 == 0) {
    *reinterpret_cast<float2*>(to) = two;
  } else {
    to[0] = two.x;
    to[1] = two.y;
  }
}

// Where a group of 8-bit activations lies in its row. Neighbouring lanes read groups that are 2 or
// 4 apart, or in pairs 8 apart, as the format has it; this spreads each pattern over all banks.
__device__ __forceinline__ unsigned group_place(unsigned group) {
  return (group & ~31U) | (group & 6) << 2 | ((group ^ group >> 2) & 1) | (group >> 2 & 2) |
         ((group >> 2 ^ group << 1) & 4);
}

}  // namespace spw::cuda
