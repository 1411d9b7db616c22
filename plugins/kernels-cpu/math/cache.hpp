// What a slot holds: a scale for each of its vectors, and then those as integers of 16 or 8 bits.
#pragma once

#include <limits>

#include "../pages.hpp"
#include "vectors.hpp"

namespace cpu::ISA {

// Heads 0 to kv_heads - 1 are keys, and the next kv_heads are values. A latent is one head.
inline uint64_t scale_offset(uint64_t head) { return head * sizeof(float); }

template <class Element>
uint64_t head_offset(const Attention& job, uint64_t head) {
  const uint64_t keys = std::min(head, job.kv_heads);
  return scale_offset(job.latent ? 1 : 2 * job.kv_heads) +
         (keys * job.head_size + (head - keys) * job.value_size) * sizeof(Element);
}

template <class Element>
void store_vector(const float* in, uint64_t size, std::byte* scale, std::byte* elements) {
  constexpr float most = std::numeric_limits<Element>::max();
  Floats peaks = splat(1e-30F);
  Floats nan_or_zero{};
  for (uint64_t i = 0; i < size; i += lanes) {
    const Floats x = load(in + i, size - i);
    peaks = larger(magnitude(x), peaks);
    nan_or_zero += x * 0.0F;
  }
  const float peak = largest(peaks);
  write(scale, peak / most + sum(nan_or_zero));
  auto* out = reinterpret_cast<Element*>(elements);
  for (uint64_t i = 0; i < size; i += lanes) {
    const Ints quants = rounded(load(in + i, size - i) * (most / peak));
    const uint64_t count = std::min<uint64_t>(lanes, size - i);
    for (uint64_t j = 0; j < count; ++j) out[i + j] = static_cast<Element>(quants[j]);
  }
}

// One of a slot's vectors of `spw_cached_vector_bytes`: its scale and then its elements.
class Cached {
 public:
  Cached() = default;
  explicit Cached(std::byte* slot, uint64_t index = 0, uint64_t size = 0)
      : start_(slot + index * spw_cached_vector_bytes(size)) {}

  void store(const float* in, uint64_t size) const {
    store_vector<int16_t>(in, size, start_, start_ + sizeof(float));
  }
  float scale() const { return read<float>(start_); }
  Floats unscaled(uint64_t first, uint64_t count) const {
    return load(reinterpret_cast<const int16_t*>(start_ + sizeof(float)) + first, count);
  }
  Floats values(uint64_t first, uint64_t count) const { return unscaled(first, count) * scale(); }

 private:
  std::byte* start_ = nullptr;
};

// In each lane, the mean of `count` values, weighted by the softmax of their gates.
template <class Gate, class Value>
Floats gated_mean(uint64_t count, const Gate& gate, const Value& value) {
  Floats peak = gate(0);
  for (uint64_t t = 1; t < count; ++t) peak = larger(gate(t), peak);
  Floats weights{};
  Floats total{};
  for (uint64_t t = 0; t < count; ++t) {
    const Floats weight = exponential(gate(t) - peak);
    weights += weight;
    total = multiply_add(value(t), weight, total);
  }
  return total / weights;
}

}  // namespace cpu::ISA
