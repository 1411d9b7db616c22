// The curves of gated units, as operations.h defines them.
#pragma once

#include "jobs.hpp"

namespace spw::cuda {

__device__ __forceinline__ float sigmoid(float x) { return 1 / (1 + expf(-x)); }
__device__ __forceinline__ float silu(float x) { return x / (1 + expf(-x)); }
__device__ __forceinline__ float softplus(float x) { return x > 20 ? x : log1pf(expf(x)); }

// Written with comparisons, because fminf and fmaxf would hide a NaN.
__device__ __forceinline__ float clamped(float x, float low, float high) {
  return x < low ? low : x > high ? high : x;
}

// Each is gate * sigmoid(some slope) * factor, because (1 + tanh(x)) / 2 is sigmoid(2 x).
__device__ __forceinline__ float gated_unit(Curve curve, float gate, float factor) {
  gate = clamped(gate, -INFINITY, curve.limit);
  factor = clamped(factor, -curve.limit, curve.limit);
  float slope = gate;
  if (curve.kind == SPW_CURVE_GELU) {
    slope = 1.5957691216F * gate * fmaf(0.044715F * gate, gate, 1);
  } else if (curve.kind == SPW_CURVE_CLAMPED) {
    gate = clamped(gate, -INFINITY, 7);
    factor = clamped(factor, -7, 7) + 1;
    slope = 1.702F * gate;
  }
  return gate / (1 + expf(-slope)) * factor;
}

}  // namespace spw::cuda
