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
  return scale_offset(job.latent ? 1 : 2 * job.kv_heads) + head * job.head_size * sizeof(Element);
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

}  // namespace cpu::ISA
