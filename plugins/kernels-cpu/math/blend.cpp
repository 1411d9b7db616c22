// blend and mix.
#include "functions.hpp"
#include "vectors.hpp"

namespace cpu::ISA {
namespace {

ALWAYS_INLINE Floats hyperbolic_tangent(Floats x) {
  // Near 0 the difference of exponentials cancels, and the series converges.
  Floats series = splat(62.0F / 2835);
  UNROLLED for (const float term : {-17.0F / 315, 2.0F / 15, -1.0F / 3, 1.0F}) {
    series = multiply_add(series, x * x, splat(term));
  }
  const Floats fall = exponential(-2.0F * magnitude(x));
  const Floats size = (1.0F - fall) / (1.0F + fall);
  return magnitude(x) < 0.25F ? x * series : x < 0.0F ? -size : size;
}

}  // namespace

void blend(const Blend& job, uint64_t token) {
  const uint64_t run = job.group > 0 ? job.group : job.in.columns;
  const Floats gate =
      is_given(job.gate) ? times_sigmoid(splat(1), splat(*row_of(job.gate, token))) : splat(1);
  for (uint64_t start = 0; start < job.in.columns; start += run) {
    const float* in = row_of(job.in, token) + start;
    const uint64_t factor_start = job.factor.columns > run ? start : 0;
    const float inverse = job.group > 0 ? inverse_rms(in, run, job.epsilon) : 1;
    for (uint64_t i = 0; i < run; i += lanes) {
      Floats x = load(in + i, run - i) * inverse;
      if (is_given(job.factor)) x *= load(row_of(job.factor, 0) + factor_start + i, run - i);
      x *= gate;
      if (is_given(job.addend)) x += load(row_of(job.addend, token) + start + i, run - i);
      x *= job.scale;
      if (job.cap != 0) x = job.cap * hyperbolic_tangent(x / job.cap);
      write(row_of(job.out, token) + start + i, x, run - i);
    }
  }
}

void mix(const Mix& job, uint64_t token) {
  const uint64_t columns = job.out.columns;
  const uint64_t k = job.weights.columns;
  const float* weights = row_of(job.weights, token);
  float* out = row_of(job.out, token);
  for (uint64_t i = 0; i < columns; i += lanes) {
    Floats total{};
    for (uint64_t j = 0; j < k; ++j) {
      const Floats x = load(row_of(job.in, token * k + j) + i, columns - i);
      total = multiply_add(x, splat(weights[j]), total);
    }
    write(out + i, job.accumulate ? total + load(out + i, columns - i) : total, columns - i);
  }
}

}  // namespace cpu::ISA
