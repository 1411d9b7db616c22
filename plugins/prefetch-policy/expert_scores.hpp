// Estimates how likely each expert is to be chosen soon, and scores both caches by that.
#pragma once

#include <vector>

#include "spillway/experts.h"

namespace prefetch {

// So many tokens that they want nearly all of a layer.
inline bool is_prompt(const spw_routing& routing) {
  return uint64_t{routing.tokens} * routing.chosen > uint64_t{2} * routing.count;
}

// Both structs are whole, with zeros for the fields that the host lacks.
class ExpertScores {
 public:
  void update(const spw_routing& routing, const spw_expert_advice& advice);

 private:
  void start(const spw_routing& routing, const spw_expert_advice& advice);
  void learn(const spw_routing& routing);
  void write(size_t first, size_t count, const uint32_t* host_slots,
             const spw_expert_advice& advice) const;
  void hold_back_newcomers(const spw_routing& routing, const spw_expert_advice& advice) const;
  float likelihood(size_t id) const;

  // For each expert, the share of decoding's last few and last hundred passes that chose it,
  std::vector<float> recent_;
  std::vector<float> lasting_;
  // and the share of all tokens, with those of prompts and of earlier runs.
  std::vector<float> popularity_;
  // At a layer's first expert: how many tokens its popularity rests on.
  std::vector<float> evidence_;
  // The likelihoods of the layer in progress, without its pass.
  std::vector<float> before_;
};

}  // namespace prefetch
