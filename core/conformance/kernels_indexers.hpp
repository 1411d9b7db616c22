// What the indexers share: their inputs, their scores, and the checks of the lists that they write.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "conformance/kernels_heads.hpp"

namespace spillway::conformance {

enum class IndexInputs {
  bell,
  // There are only five different pools. Without a rotation, their scores tie exactly.
  repeated,
  // The same with a trace of noise, so that scores differ by less than rounding does.
  nearly_repeated,
  // Tokens have queries or weights that are all zero, or all NaN, or weights that are all negative.
  degenerate
};

std::string_view name_of(IndexInputs inputs);
inline bool repeats(IndexInputs inputs) {
  return inputs == IndexInputs::repeated || inputs == IndexInputs::nearly_repeated;
}

// The source of a token's key and gates, which repeats with the pools where the inputs do.
Random key_source(Random& random, IndexInputs inputs, uint64_t position, uint64_t pool);
// What is added to each element of a key.
float key_noise(Random& random, IndexInputs inputs);
void make_degenerate(uint64_t position, std::span<float> query, std::span<float> weights);

// Poison would read as -1, so what is left unwritten must hold something else.
void mark_unwritten(Rig& rig, const spw_operand& lists);
Matrix as_floats(const Table<int32_t>& lists);

// For each key, the sum over the heads of weight * max(query . key, 0). Null weights are 1.
std::vector<Expected> weighted_scores(std::span<const Head> queries, const float* weights,
                                      std::span<const Head* const> keys);

// A path's first pools are candidates, of which the last may be short.
struct PoolChoice {
  uint64_t pool;
  uint64_t candidates;
  uint64_t most_chosen;
  bool leaves_some() const { return candidates > most_chosen; }
};

// Checks that a row lists the slots of as many candidates as it may, in rising order, then the rest
// of the path, and then -1. Says of each candidate whether it is listed.
std::vector<bool> pools_listed(const std::string& what, std::span<const int32_t> row,
                               std::span<const int32_t> path, const PoolChoice& choice);

// Of two pools whose scores are within their bounds of each other, either may be chosen, unless
// they are sure to be equal.
void expect_best_pools(const std::string& what, const std::vector<bool>& listed,
                       const std::vector<Expected>& scores);

}  // namespace spillway::conformance
