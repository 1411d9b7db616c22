// One cache over all layers' experts on the device, and a second in RAM with storage behind it.
#pragma once

#include <functional>
#include <utility>

#include "spillway/experts.h"
#include "tiers/expert_memory.hpp"
#include "tiers/slot_table.hpp"

namespace spillway {

// The lists of experts that it takes are of one pool, are not empty and name none twice.
class ExpertCache {
 public:
  ExpertCache(std::span<const ExpertLayer> layers, KernelSet& device, Storage& storage,
              PageSource pages);

  std::span<const ExpertLayer> layers() const { return layers_; }
  const ExpertLayer& layer_of(ExpertId id) const { return layers_[layer_indices_[id]]; }
  size_t size() const { return worth_.size(); }
  bool holds(Tier tier, ExpertId id) const { return table(tier).holds(id); }
  bool holds_all(Tier tier) const { return table(tier).held() == size(); }
  ExpertMemory::Parts parts(Tier tier, ExpertId id) const;
  uint64_t copies_under_way() { return memory_.copies_under_way(); }

  // The cache trades memory with others, so it gives its part up first and takes more afterwards.
  void shrink_to(const Plan& plan);
  void grow_to(const Plan& plan);
  // What `load` has to read: at first enough to fill both caches, and later only the experts that
  // a plan with all of them on the device lacks.
  uint64_t unloaded_bytes() const;
  void load(const std::function<void(uint64_t done)>& progress);

  // From now until the next call, these are the last to be evicted.
  void begin_step(std::span<const ExpertId> chosen);
  bool chosen_now(ExpertId id) const { return chosen_at_[id] == clock_; }
  // For a policy.
  void show(spw_routing& routing, spw_expert_advice& advice);

  // Makes as many of the first of these present in that tier as fit at once, and at least one.
  // Returns how many. Reads are waited for, and copies only queued.
  size_t bring(Tier tier, std::span<const ExpertId> ids);
  // As `bring` to the device, but none of the step's own experts makes way.
  size_t bring_ahead(std::span<const ExpertId> ids);
  // Around work in the compute queue that reads these from the device.
  void begin_use(std::span<const ExpertId> ids);
  void end_use() { memory_.end_use(used_slots_); }

  // Since the last call: the bytes copied to the device and read, and the time that reads took.
  struct Moved {
    uint64_t copied = 0;
    uint64_t read = 0;
    double read_seconds = 0;
  };
  Moved take_moved() { return std::exchange(moved_, {}); }

 private:
  // What one call of `bring` works with in one tier.
  struct Errand {
    std::vector<ExpertId> missing;
    std::vector<uint32_t> slots;
  };

  const SlotTable& table(Tier tier) const { return tables_[static_cast<size_t>(tier)]; }
  SlotTable& table(Tier tier) { return tables_[static_cast<size_t>(tier)]; }
  uint32_t pool_of(ExpertId id) const { return pools_.pool_of_layer[layer_indices_[id]]; }
  ExpertMemory::Slot slot(Tier tier, ExpertId id) const {
    return {pool_of(id), table(tier).slot(id)};
  }

  void resize(Tier tier, size_t pool, uint64_t slots);
  std::vector<ExpertId> loading_order(size_t pool) const;
  // Finds and empties slots for the first of these. Returns how many then have one.
  size_t make_room(Tier tier, std::span<const ExpertId> ids, bool ahead);
  size_t bring_to_host(std::span<const ExpertId> ids);
  size_t bring_to_device(std::span<const ExpertId> ids, bool ahead);

  std::span<const ExpertLayer> layers_;
  ExpertPools pools_;
  std::vector<uint32_t> layer_indices_;
  ExpertMemory memory_;
  std::vector<uint64_t> worth_;
  std::array<SlotTable, 2> tables_;
  std::vector<uint64_t> chosen_at_;
  uint64_t clock_ = uint64_t{1} << 32;
  std::vector<uint8_t> spared_;  // by the search for slots that is in progress
  bool loaded_ = false;
  Moved moved_;

  std::array<Errand, 2> errands_;
  std::vector<ExpertMemory::Slot> used_slots_;
};

}  // namespace spillway
