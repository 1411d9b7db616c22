// Decides which experts make way in the caches on the devices and in RAM. No expert is on two
// devices. Unless RAM has room for every expert, its cache is exclusive too: a second copy is the
// first to go, and an expert that leaves a device is copied down.
#pragma once

#include "weights/expert_advisor.hpp"
#include "weights/weight_store.hpp"

namespace spillway {

// The lists of experts that it takes are of one layer, and name none twice.
class ExpertCache {
 public:
  ExpertCache(WeightStore& store, PrefetchPolicy* policy);

  ExpertAdvisor& advisor() { return advisor_; }
  bool exclusive(ExpertId id) const;
  // Of both caches together, beyond one for each expert of this one's size.
  size_t spare_slots(ExpertId id) const;
  // The share of the latest copies to a device that took another expert down to RAM.
  double swap_share() const { return swap_share_; }
  // Before the store takes a plan: evicts the least valuable of a cache that shrinks.
  void make_way_for(const Plan& plan);

  // What a step brings is kept, or it only passes through and leaves the caches as they were: a few
  // at a time, or the whole layer for as long as the steps are of that layer.
  enum class Stay { kept, passing, passing_layer };
  void begin_step(const ExpertLayer& layer, std::span<const ExpertId> chosen, Stay stay);

  // Requests as many as there is room for, and pins them. Each goes to the device that it is aimed
  // at.
  void bring(Tier tier, std::span<const ExpertId> ids);
  // To the device, without pinning. None of these, or of the step's own, makes way.
  void bring_ahead(std::span<const ExpertId> ids);
  // Into RAM, without pinning. One that passes is the first to go, until a step keeps it. With
  // `ahead`, none of the step's own makes way.
  bool read(ExpertId id, Priority priority, bool passing, bool ahead = true);
  // The same for one that is kept, into a slot whose loss costs nothing.
  bool read_into_spare_slot(ExpertId id, Priority priority);
  // When `bring` found no room, though nothing is pinned. Fails if none will come.
  void wait_for_slots(ExpertId id);

 private:
  enum class Spare { no, not_yet, yes };

  // Whether both caches together have a slot for each expert of this one's size.
  bool all_fit(ExpertId id) const;
  bool in_step(ExpertId id) const;
  Spare spare(ExpertId id, Tier tier) const;
  void list_as_spare(ExpertId id, Tier tier);
  // With `copying`, only one whose slot that device can copy into at once.
  bool evict_spare(const SlotPool& pool, Tier tier, const Device* copying = nullptr);
  // Up to `count` to evict, the first to go last in the list.
  void find_victims(SlotPool& pool, Tier tier, size_t count, bool ahead);
  // `count` says how many slots will be wanted, so that one search finds them all.
  bool free_slot(SlotPool& pool, Tier tier, size_t count, bool ahead);
  void evict(ExpertId id, Tier tier);
  bool request(ExpertId id, Tier tier, size_t count, bool ahead);
  // Up to `most` of `missing_` on each device, while there is room. `requested` follows each.
  void request_missing(Tier tier, const PerDevice<size_t>& most, bool ahead,
                       const std::function<void(ExpertId)>& requested);
  void make_way_in(SlotPool& pool, Tier tier, size_t slots);

  WeightStore& store_;
  ExpertAdvisor advisor_;
  const ExpertLayer* layer_ = nullptr;
  Stay stay_ = Stay::kept;
  struct Books {
    std::vector<bool> passing;
    // Those that may be spare, the newest last: a second copy of a hot expert is the least use.
    std::vector<ExpertId> spares;
    std::vector<bool> listed;
    std::vector<std::pair<uint64_t, ExpertId>> victims;
  };
  Per<Tier, 2, Books> books_;
  std::vector<ExpertId> missing_;
  uint64_t copies_down_ = 0;
  double swap_share_ = 0;
};

}  // namespace spillway
