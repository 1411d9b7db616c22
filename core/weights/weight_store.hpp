// Which weight lies in which slot, and the reads and copies that bring it there. It decides
// nothing.
#pragma once

#include <deque>

#include "memory/slot_pool.hpp"
#include "plan/planner.hpp"

namespace spillway {

// The experts under their own numbers, and then the tiles.
using WeightId = uint32_t;

// Tiers here are the device and RAM. One thread calls all of it.
class WeightStore {
 public:
  // Rings and experts are on the first device.
  WeightStore(const Weights& weights, std::span<Device* const> devices, DriveQueue& drive,
              const PageSource& pages, uint64_t most_ring_bytes);
  ~WeightStore();

  const Weights& weights() const { return weights_; }
  const ExpertPools& expert_pools() const { return expert_pools_; }
  size_t experts() const { return layer_indices_.size(); }
  const ExpertLayer& layer_of(ExpertId id) const { return weights_.experts[layer_indices_[id]]; }
  // How many share its pool.
  size_t pool_experts(ExpertId id) const {
    return expert_pools_.pools[expert_pools_.pool_of_layer[layer_indices_[id]]].experts;
  }
  WeightId id_of(TileId tile) const { return experts() + tile; }
  DriveQueue& drive() const { return drive_; }
  Device& device() const { return *devices_.front(); }

  const Plan& plan() const { return plan_; }
  // Only after `abandon`. Tiles that move are forgotten, unless they go from RAM to VRAM. Each pool
  // of experts must hold no more than it will keep.
  void replace_plan(Plan plan);
  // Where a tile is, if it has reached the place that the plan gives it in that tier.
  std::byte* at_home(TileId tile, Tier tier) const;
  bool settled(TileId tile) const;
  // Frees the RAM that weights have only passed through on their way to the device.
  void drop_spare_ram();

  SlotPool& pool(WeightId id, Tier tier) const { return *places_[tier].pools[id]; }
  SlotPool& expert_pool(size_t index, Tier tier) { return expert_slots_[tier][index]; }
  // For each weight, its slot in its pool or SlotPool::none.
  const uint32_t* slot_indices(Tier tier) const { return places_[tier].slots.data(); }
  bool holds(WeightId id, Tier tier) const { return slot_indices(tier)[id] != SlotPool::none; }
  Slot& slot(WeightId id, Tier tier) const { return pool(id, tier)[slot_indices(tier)[id]]; }
  ReadBuffer& block_of(WeightId id) const {
    return *pool(id, Tier::ram).block(slot_indices(Tier::ram)[id]);
  }
  // Whether it can go to the device without a slot in RAM.
  bool skips_ram(WeightId id) const;

  // Starts to bring it there, from the other tier or the drive. False if that takes a slot, and
  // none is free.
  bool request(WeightId id, Tier tier, Priority priority = Priority::needed);
  // Waits for their reads, and makes that tier's kernels wait for their copies.
  void pin(std::span<const WeightId> ids, Tier tier);
  // The kernels that use them are in the device's queue, or have finished on the CPU.
  void release(std::span<const WeightId> ids, Tier tier);
  // If it is still being read, or that has failed, it leaves both tiers.
  void evict(WeightId id, Tier tier);
  // Gives back a tile's slot in a ring, unless its read has failed, which `pin` has yet to report.
  void leave_ring(WeightId id, Tier tier);
  // Cancels what has not arrived, empties the rings, and waits until nothing touches a slot.
  void abandon() noexcept;

  struct Moved {
    Traffic experts;
    double stall_seconds = 0;  // that `pin` waited for reads
  };
  // Since the last call. Reads in the background are loading, and do not count.
  Moved take_moved() {
    moved_.experts[Road::drive] = expert_bytes_read_->exchange(0);
    return std::exchange(moved_, {});
  }

 private:
  template <class Value>
  using PerTier = Per<Tier, 2, Value>;
  struct Places {
    std::vector<SlotPool*> pools;
    std::vector<uint32_t> slots;
  };

  std::vector<Extent> extents(WeightId id) const;
  // Empty without a timeline.
  std::string label(WeightId id) const;
  void wait_for(WeightId id, const DriveQueue::Ticket& ticket);
  const std::byte* mapped(WeightId id) const;
  void read(WeightId id, Tier tier, uint32_t index, Priority priority);
  void copy(WeightId id, Tier tier, uint32_t index, Slot* from);
  void place_tile(TileId tile, const Placement& next);
  void resize_experts(size_t index, Tier tier, uint64_t slots);

  Weights weights_;
  ExpertPools expert_pools_;
  std::vector<uint32_t> layer_indices_;
  std::span<Device* const> devices_;
  DriveQueue& drive_;
  const PageSource& pages_;
  Plan plan_;

  std::deque<Lease> resident_;  // on each device
  std::deque<Lease> expert_leases_;
  Lease ring_lease_;
  bool reads_to_device_ = false;
  bool spins_ = !device().kernels.is_cpu();
  PerTier<std::optional<SlotPool>> rings_;
  PerTier<std::deque<SlotPool>> expert_slots_;
  PerTier<std::vector<std::unique_ptr<SlotPool>>> homes_;  // of tiles, with one slot each
  PerTier<Places> places_;
  Moved moved_;
  std::shared_ptr<std::atomic<uint64_t>> expert_bytes_read_ =
      std::make_shared<std::atomic<uint64_t>>();
};

}  // namespace spillway
