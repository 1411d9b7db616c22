// The experts' eviction scores, and a policy's advice on them. It needs no model and no device.
#pragma once

#include "weights/prefetch_policy.hpp"

namespace spillway {

class ExpertAdvisor {
 public:
  static constexpr uint64_t highest_score = uint64_t{1} << 60;

  // Without a policy the scores are plain recency.
  ExpertAdvisor(size_t experts, PrefetchPolicy* policy);

  // In that tier's cache, the lowest is evicted first.
  uint64_t score(ExpertId id, Tier tier) const {
    return std::min(scores_[tier][id], highest_score);
  }
  void begin_step(std::span<const ExpertId> chosen);
  bool chosen_now(ExpertId id) const { return chosen_at_[id] == clock_; }
  void note_fetch(ExpertId id, Tier tier) { scores_[tier][id] = clock_; }

  // Its numbers are within the model, but may be of any layer and may repeat.
  struct Advice {
    std::span<const ExpertId> fetch;
    size_t certain = 0;
    std::span<const ExpertId> read;
  };
  // Fills in the routing's size, count of experts and popularity. Valid until the next call.
  Advice advise(spw_routing routing);

  // The experts from the most popular to the least; without a history, evenly from all layers.
  std::vector<ExpertId> ranking(std::span<const ExpertLayer> layers) const;
  // Before the first step: the share of tokens that chose each in earlier runs.
  void set_popularity(std::vector<float> shares);
  // The same with this run's choices, or empty if there were none.
  std::vector<float> popularity() const;

 private:
  PrefetchPolicy* policy_;
  Per<Tier, 2, std::vector<uint64_t>> scores_;
  std::vector<uint64_t> chosen_at_;
  uint64_t clock_ = uint64_t{1} << 32;
  std::vector<float> earlier_;
  std::vector<double> choices_;
  double tokens_ = 0;
  std::vector<ExpertId> fetch_;
  std::vector<ExpertId> read_;
};

}  // namespace spillway
