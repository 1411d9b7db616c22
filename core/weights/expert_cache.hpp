// Decides which experts the caches on the device and in RAM are filled with, and which make way.
#pragma once

#include "spillway/experts.h"
#include "weights/weight_store.hpp"

namespace spillway {

// The lists of experts that it takes are of one layer, and name none twice.
class ExpertCache {
 public:
  explicit ExpertCache(WeightStore& store)
      : store_(store), scores_(store.experts()), chosen_at_(store.experts()) {}

  // Before the store takes a plan: evicts the least valuable of a cache that shrinks.
  void make_way_for(const Plan& plan);
  // Fills both caches at first, and later only brings the experts that a plan with all of them on
  // the device lacks. Returns whether there were any.
  bool load(const std::function<void(uint64_t done, uint64_t total)>& progress);

  // From now until the next call, these are the last to be evicted.
  void begin_step(std::span<const ExpertId> chosen);
  // For a policy.
  void show(spw_routing& routing, spw_expert_advice& advice);

  // Requests as many as there is room for, and pins them.
  void bring(Tier tier, std::span<const ExpertId> ids);
  // When `bring` found no room, though nothing is pinned. Fails if none will come.
  void wait_for_slots(ExpertId id);
  // To the device, without pinning. None of these, or of the step's own, makes way.
  void bring_ahead(std::span<const ExpertId> ids);

 private:
  bool chosen_now(ExpertId id) const { return chosen_at_[id] == clock_; }
  std::vector<ExpertId> loading_order(size_t pool);
  void make_room(SlotPool& pool, Tier tier, size_t count, bool ahead);
  void request(Tier tier, std::span<const ExpertId> ids, bool ahead);

  WeightStore& store_;
  std::vector<uint64_t> scores_;  // the lowest is evicted first
  std::vector<uint64_t> chosen_at_;
  uint64_t clock_ = uint64_t{1} << 32;
  bool loaded_ = false;
  std::vector<std::pair<uint64_t, ExpertId>> victims_;
};

}  // namespace spillway
