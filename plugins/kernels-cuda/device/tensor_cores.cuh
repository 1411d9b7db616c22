// The instructions behind a tensor-core kernel. Layouts are those of the PTX manual's m16n8k16.
#pragma once

#include "common.cuh"

namespace spw::cuda {

__device__ __forceinline__ unsigned shared_address(const void* pointer) {
  return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}

// Starts a copy into shared memory, of zeros unless `present`.
template <class Vector>
__device__ __forceinline__ void start_copy(void* to, const void* from, bool present) {
#if __CUDA_ARCH__ >= 800
  const unsigned bytes = present ? sizeof(Vector) : 0;
  if constexpr (sizeof(Vector) == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)),
                 "l"(from), "r"(bytes));
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %3, %2;" ::"r"(shared_address(to)),
                 "l"(from), "r"(bytes), "n"(sizeof(Vector)));
  }
#else
  *static_cast<Vector*>(to) = present ? *static_cast<const Vector*>(from) : Vector{};
#endif
}

// Waits for this thread's copies.
__device__ __forceinline__ void finish_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

// Four 8 by 8 matrices. Each lane gives the address of one of their rows.
template <bool Transposed = false>
__device__ __forceinline__ void load_matrices(unsigned (&out)[4], unsigned address) {
  if constexpr (Transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
                 : "r"(address));
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
                 : "r"(address));
  }
}

// Two of them, whose rows the first 16 lanes give.
__device__ __forceinline__ void load_matrices(unsigned (&out)[2], unsigned address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0,%1}, [%2];"
               : "=r"(out[0]), "=r"(out[1])
               : "r"(address));
}

// One, whose rows the first 8 lanes give.
__device__ __forceinline__ void load_matrices(unsigned (&out)[1], unsigned address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];"
               : "=r"(out[0])
               : "r"(address));
}

#if __CUDA_ARCH__ < 800
// dots [8, 8] = start + a [8, 16] times b [16, 8], both signed bytes.
__device__ __forceinline__ int2 multiply_eight_rows(unsigned a, unsigned b, int2 start) {
  int2 dots;
  asm("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0,%1}, {%2}, {%3}, {%4,%5};"
      : "=r"(dots.x), "=r"(dots.y)
      : "r"(a), "r"(b), "r"(start.x), "r"(start.y));
  return dots;
}
#endif

// start [16, 8] + a [16, 16] times b [16, 8], both signed bytes.
__device__ __forceinline__ int4 multiply_bytes(const unsigned (&a)[2], const unsigned (&b)[1],
                                               int4 start) {
#if __CUDA_ARCH__ >= 800
  int4 dots;
  asm("mma.sync.aligned.m16n8k16.row.col.s32.s8.s8.s32 "
      "{%0,%1,%2,%3}, {%4,%5}, {%6}, {%7,%8,%9,%10};"
      : "=r"(dots.x), "=r"(dots.y), "=r"(dots.z), "=r"(dots.w)
      : "r"(a[0]), "r"(a[1]), "r"(b[0]), "r"(start.x), "r"(start.y), "r"(start.z), "r"(start.w));
  return dots;
#else
  const int2 upper = multiply_eight_rows(a[0], b[0], {start.x, start.y});
  const int2 lower = multiply_eight_rows(a[1], b[0], {start.z, start.w});
  return {upper.x, upper.y, lower.x, lower.y};
#endif
}

// The same for a [16, 32] and b [32, 8].
__device__ __forceinline__ int4 multiply_bytes(const unsigned (&a)[4], const unsigned (&b)[2],
                                               int4 start) {
#if __CUDA_ARCH__ >= 800
  int4 dots;
  asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 "
      "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%10,%11,%12,%13};"
      : "=r"(dots.x), "=r"(dots.y), "=r"(dots.z), "=r"(dots.w)
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]), "r"(start.x),
        "r"(start.y), "r"(start.z), "r"(start.w));
  return dots;
#else
  const unsigned a_sides[2][2] = {{a[0], a[1]}, {a[2], a[3]}};
  const unsigned b_sides[2][1] = {{b[0]}, {b[1]}};
  return multiply_bytes(a_sides[1], b_sides[1], multiply_bytes(a_sides[0], b_sides[0], start));
#endif
}

// sums [16, 8] += a [16, 16] times b [16, 8], both F16.
__device__ __forceinline__ void multiply_add(float (&sums)[4], const unsigned (&a)[4], unsigned b0,
                                             unsigned b1) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
      "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#else
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
        "{%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[2 * half]), "r"(a[2 * half + 1]), "r"(half == 0 ? b0 : b1));
  }
#endif
}

#if __CUDA_ARCH__ >= 800
__device__ __forceinline__ void multiply_add_bf16(float (&sums)[4], const unsigned (&a)[4],
                                                  unsigned b0, unsigned b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
      "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}
#endif

__device__ __forceinline__ unsigned half_pair(float low, float high) {
  const __half2 pair = __floats2half2_rn(low, high);
  return reinterpret_cast<const unsigned&>(pair);
}

__device__ __forceinline__ unsigned halves_from_bf16(unsigned pair, float factor = 1) {
  return half_pair(__uint_as_float(pair << 16) * factor,
                   __uint_as_float(pair & 0xffff0000U) * factor);
}

// Turns the signed bytes in the first half of a chunk into F16: 0x6400 + n is 1024 + n.
__device__ __forceinline__ void widen_bytes(uint4* chunk) {
  const uint2 bytes = *reinterpret_cast<uint2*>(chunk);
  const auto pair = [](unsigned word, unsigned selector) {
    const unsigned biased = __byte_perm(word ^ 0x80808080U, 0x64, selector);
    const __half2 exact = __hsub2(reinterpret_cast<const __half2&>(biased), __float2half2_rn(1152));
    return reinterpret_cast<const unsigned&>(exact);
  };
  *chunk = {pair(bytes.x, 0x4140), pair(bytes.x, 0x4342), pair(bytes.y, 0x4140),
            pair(bytes.y, 0x4342)};
}

__device__ __forceinline__ float quick_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

}  // namespace spw::cuda
