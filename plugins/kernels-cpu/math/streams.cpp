// read_streams, write_streams and match_streams.
#include <array>

#include "functions.hpp"
#include "spillway/stream_operations.h"
#include "vectors.hpp"

namespace cpu::ISA {
namespace {

using Mixing = std::array<std::array<float, SPW_MOST_STREAMS>, SPW_MOST_STREAMS>;

float bias_at(const spw_operand& bias, uint64_t index) {
  return is_given(bias) ? row_of(bias, 0)[index] : 0;
}

Floats gate_of_stream(const Streams& job, uint64_t token, uint64_t stream) {
  return times_sigmoid(
      splat(1), splat(job.scale * row_of(job.gates, token)[stream] + bias_at(job.bias, stream)));
}

Mixing sinkhorn(const Streams& job, uint64_t token, uint64_t streams) {
  Mixing mixing{};
  const auto divide = [&](bool rows, float epsilon) {
    for (uint64_t line = 0; line < streams; ++line) {
      const auto at = [&](uint64_t i) -> float& {
        return rows ? mixing[line][i] : mixing[i][line];
      };
      float total = epsilon;
      for (uint64_t i = 0; i < streams; ++i) total += at(i);
      for (uint64_t i = 0; i < streams; ++i) at(i) /= total;
    }
  };
  for (uint64_t r = 0; r < streams; ++r) {
    for (uint64_t s = 0; s < streams; ++s) {
      const uint64_t index = r * streams + s;
      mixing[r][s] = job.mix_scale * row_of(job.mixes, token)[index] + bias_at(job.mix_bias, index);
    }
    const float peak = *std::max_element(mixing[r].begin(), mixing[r].begin() + streams);
    for (uint64_t s = 0; s < streams; ++s) mixing[r][s] = std::exp(mixing[r][s] - peak);
  }
  divide(true, 0);
  for (auto& row : mixing) {
    for (float& entry : row) entry += job.epsilon;
  }
  for (uint64_t round = 0; round < job.iterations; ++round) {
    if (round > 0) divide(true, job.epsilon);
    divide(false, job.epsilon);
  }
  return mixing;
}

}  // namespace

void read_streams(const Streams& job, uint64_t token) {
  const uint64_t size = job.out.columns;
  const uint64_t streams = job.in.columns / size;
  const bool by_element = job.gates.columns > streams;
  Floats weights[SPW_MOST_STREAMS] = {};
  for (uint64_t s = 0; s < streams && !by_element; ++s) {
    weights[s] = is_given(job.gates) ? gate_of_stream(job, token, s) + job.epsilon
                                     : splat(1 / static_cast<float>(streams));
  }
  for (uint64_t i = 0; i < size; i += lanes) {
    Floats total{};
    for (uint64_t s = 0; s < streams; ++s) {
      if (by_element) {
        const Floats gates = load(row_of(job.gates, token) + s * size + i, size - i);
        weights[s] =
            times_sigmoid(splat(1), job.scale * gates + bias_at(job.bias, s)) + job.epsilon;
      }
      total = multiply_add(load(row_of(job.in, token) + s * size + i, size - i), weights[s], total);
    }
    write(row_of(job.out, token) + i, total, size - i);
  }
}

void write_streams(const Streams& job, uint64_t token) {
  const uint64_t size = job.in.columns;
  const uint64_t streams = job.out.columns / size;
  const float* in = row_of(job.in, token);
  float* out = row_of(job.out, token);
  if (!is_given(job.gates)) {
    for (uint64_t s = 0; s < streams; ++s) std::copy_n(in, size, out + s * size);
    return;
  }
  const bool mixes = is_given(job.mixes);
  const Mixing mixing = mixes ? sinkhorn(job, token, streams) : Mixing{};
  Floats weights[SPW_MOST_STREAMS] = {};
  for (uint64_t s = 0; s < streams; ++s) weights[s] = 2.0F * gate_of_stream(job, token, s);
  for (uint64_t i = 0; i < size; i += lanes) {
    Floats old[SPW_MOST_STREAMS];
    for (uint64_t s = 0; s < streams; ++s) old[s] = load(out + s * size + i, size - i);
    for (uint64_t s = 0; s < streams; ++s) {
      Floats kept = mixes ? Floats{} : old[s];
      for (uint64_t r = 0; r < streams && mixes; ++r) {
        kept = multiply_add(old[r], splat(mixing[r][s]), kept);
      }
      write(out + s * size + i, multiply_add(load(in + i, size - i), weights[s], kept), size - i);
    }
  }
}

void match_streams(const Streams& job, uint64_t token) {
  const uint64_t size = job.value.columns;
  for (uint64_t start = 0; start < job.out.columns; start += size) {
    Floats products{};
    for (uint64_t i = 0; i < size; i += lanes) {
      products = multiply_add(load(row_of(job.in, token) + start + i, size - i),
                              load(row_of(job.query, token) + start + i, size - i), products);
    }
    const float match = sum(products) / std::sqrt(static_cast<float>(size));
    const float root = match == 0 ? 0 : std::sqrt(std::max(std::abs(match), 1e-6F));
    const Floats gate = times_sigmoid(splat(1), splat(std::copysign(root, match)));
    for (uint64_t i = 0; i < size; i += lanes) {
      write(row_of(job.out, token) + start + i, gate * load(row_of(job.value, token) + i, size - i),
            size - i);
    }
  }
}

}  // namespace cpu::ISA
