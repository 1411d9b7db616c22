// Norms and rotation of a token's query and key heads, in place.
#pragma once

#include <initializer_list>

#include "vectors.hpp"

namespace cpu::ISA {

// A head starts at every `step` of the columns.
struct TokenHeads {
  float* row;
  uint64_t columns;
  uint64_t step;
};

inline TokenHeads one_head(float* row) { return {row, 1, 1}; }

// As many of each head's columns as the norm has.
inline void normalise(const TokenHeads& heads, const spw_operand& norm, float epsilon) {
  if (!is_given(norm)) return;
  for (uint64_t start = 0; start < heads.columns; start += heads.step) {
    float* head = heads.row + start;
    const float inverse = inverse_rms(head, norm.columns, epsilon);
    for (uint64_t i = 0; i < norm.columns; ++i) head[i] = head[i] * inverse * row_of(norm, 0)[i];
  }
}

// Pair i is first[i * Step] and second[i * Step].
template <int Step>
void rotate_pairs(float* __restrict first, float* __restrict second, const float* cosines,
                  const float* sines, uint64_t count) {
  for (uint64_t i = 0; i < count; ++i) {
    const float a = first[i * Step];
    const float b = second[i * Step];
    first[i * Step] = a * cosines[i] - b * sines[i];
    second[i * Step] = a * sines[i] + b * cosines[i];
  }
}

// The last columns of heads of that size, which the rotation turns.
inline TokenHeads last_columns(const Rotation& rotation, float* row, uint64_t columns,
                               uint64_t size) {
  return {row + size - 2 * rotation.frequencies.columns, columns, size};
}

inline void rotate(const Rotation& rotation, double position,
                   std::initializer_list<TokenHeads> all_heads) {
  constexpr uint64_t pairs_at_once = 64;
  const uint64_t pairs = rotation.frequencies.columns;
  for (uint64_t first = 0; first < pairs; first += pairs_at_once) {
    const uint64_t count = std::min(pairs_at_once, pairs - first);
    float cosines[pairs_at_once];
    float sines[pairs_at_once];
    for (uint64_t i = 0; i < count; ++i) {
      const double angle = position * row_of(rotation.frequencies, 0)[first + i];
      cosines[i] = static_cast<float>(rotation.gain * std::cos(angle));
      sines[i] = static_cast<float>(rotation.gain * std::sin(angle));
    }
    for (const TokenHeads& heads : all_heads) {
      for (uint64_t start = 0; start < heads.columns; start += heads.step) {
        float* head = heads.row + start;
        if (rotation.halves) {
          rotate_pairs<1>(head + first, head + first + pairs, cosines, sines, count);
        } else {
          rotate_pairs<2>(head + 2 * first, head + 2 * first + 1, cosines, sines, count);
        }
      }
    }
  }
}

}  // namespace cpu::ISA
