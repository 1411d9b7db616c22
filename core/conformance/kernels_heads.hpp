// The reference's queries, keys and values, with the errors that a kernel set may give them.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "conformance/kernels_pages.hpp"

namespace spillway::conformance {

inline constexpr double head_epsilon = 0.125;  // large, so that leaving it out shows

// A rotary embedding (RoPE).
struct Rotation {
  Rotation(uint64_t pairs, bool in_halves, float rotary_gain);
  std::string describe() const;
  // Frequencies of zero, with which equal vectors stay equal at any position.
  void stop() { frequencies.values.assign(frequencies.columns, 0); }

  Matrix frequencies;  // without rows where there are no pairs
  bool halves;
  float gain;
};

struct Head {
  explicit Head(uint64_t size = 0) : values(size), variances(size) {}
  Head(const float* in, uint64_t size) : values(in, in + size), variances(size) {}

  // RMS-normalises as many leading elements as `norm` has, which may be none.
  void normalise(const Matrix& norm);
  void rotate(const Rotation& rotation, int32_t position, uint64_t first = 0);
  void rotate_last(const Rotation& rotation, int32_t position) {
    rotate(rotation, position, values.size() - 2 * rotation.frequencies.columns);
  }
  // A kernel set may round it to floats of that step, and to integers of the cache's width.
  void round(int32_t cache_type = SPW_TYPE_KV_F16, double float_step = bf16_step);

  std::vector<double> values;
  std::vector<double> variances;  // of each element's allowed error
};

struct Product {
  double value = 0;
  double variance = 0;
};
Product product_of(const Head& query, const Head& key);

inline double score_scale(uint64_t key_size) {
  return 1.5 / std::sqrt(static_cast<double>(key_size));
}

// Of what is cached by the token's number, the part that `token` sees.
std::vector<const Head*> seen_by(const PagedCache::Token& token, std::span<const Head> cached);

// What one head of a token sees.
struct History {
  std::vector<const Head*> keys;
  std::vector<const Head*> values;  // of which `attend` takes the leading elements
  float value_size;
};

// `sink` is added to the sum that the softmax divides by.
void attend(const Head& query, const History& history, double sink, std::span<Expected> out);

// One token's part in a pooled vector, from `column` on. `bias` may be null.
struct PoolTerm {
  const Head* values;
  const Head* gates;
  const float* bias;
  uint64_t column = 0;
};

// Each column is the sum of the values, weighted by the softmax of gate + bias.
Head pool_terms(std::span<const PoolTerm> terms, uint64_t size);

// A large pass is costly, so the reference works out only one in this many of its parts.
uint64_t thinning_of(const PagedCache::Pass& pass, uint64_t products_per_slot);

}  // namespace spillway::conformance
