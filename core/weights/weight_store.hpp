// Which weight lies in which slot, and the reads and copies that bring it there. It decides
// nothing.
#pragma once

#include <deque>
#include <numeric>

#include "memory/slot_pool.hpp"
#include "plan/planner.hpp"

namespace spillway {

// The experts under their own numbers, then the tiles, and then the tiles once more, as visitors: a
// device's tiles on their way through the rings to another.
using WeightId = uint32_t;

// Tiers here are the device and RAM. A weight is on one device at most: its home, or else the one
// that it was last aimed at. One thread calls all of it.
class WeightStore {
 public:
  WeightStore(const Weights& weights, Devices devices, DriveQueue& drive, const PageSource& pages,
              uint64_t most_ring_bytes);
  ~WeightStore();

  const Weights& weights() const { return weights_; }
  const ExpertPools& expert_pools() const { return expert_pools_; }
  size_t experts() const { return layer_indices_.size(); }
  const ExpertLayer& layer_of(ExpertId id) const { return weights_.experts[layer_indices_[id]]; }
  // How many share its pool.
  size_t pool_experts(ExpertId id) const { return expert_pools_.pools[pool_index(id)].experts; }
  // The slots that its pool has on that device, and on all.
  size_t device_slots(ExpertId id, size_t device) const {
    return plan_.devices[device].slots[pool_index(id)];
  }
  size_t device_slots(ExpertId id) const { return all_device_slots_[pool_index(id)]; }
  size_t all_device_slots() const {
    return std::reduce(all_device_slots_.begin(), all_device_slots_.end());
  }
  WeightId id_of(TileId tile) const { return experts() + tile; }
  // Under which the tile comes to that device.
  WeightId id_on(TileId tile, size_t device) const;
  DriveQueue& drive() const { return drive_; }
  Devices devices() const { return devices_; }
  Device& device() const { return *devices_.front(); }

  const Plan& plan() const { return plan_; }
  // Only after `abandon`. Tiles that move are forgotten, unless they go from RAM to VRAM. Each pool
  // of experts must hold no more than it will keep.
  void replace_plan(Plan plan);
  // Where a tile is, if it has reached the place that the plan gives it in that tier, and that is
  // on that device.
  std::byte* at_home(TileId tile, Tier tier, size_t device = 0) const;
  bool settled(TileId tile) const;
  // Frees the RAM that weights have only passed through on their way to the device.
  void drop_spare_ram();

  SlotPool& pool(WeightId id, Tier tier) const { return *places_[tier].pools[id]; }
  SlotPool& expert_pool(size_t index, Tier tier, size_t device = 0) {
    return tier == Tier::ram ? ram_experts_[index] : on_[device].experts[index];
  }
  size_t device_of(WeightId id) const { return device_indices_[id]; }
  // Chooses its device, which has slots for it, unless it is on one or has a home.
  void aim(WeightId id, size_t device);
  // For each weight, its slot in its pool or SlotPool::none.
  const uint32_t* slot_indices(Tier tier) const { return places_[tier].slots.data(); }
  bool holds(WeightId id, Tier tier) const { return slot_indices(tier)[id] != SlotPool::none; }
  Slot& slot(WeightId id, Tier tier) const { return pool(id, tier)[slot_indices(tier)[id]]; }
  ReadBuffer& block_of(WeightId id) const {
    return *pool(id, Tier::ram).block(slot_indices(Tier::ram)[id]);
  }
  // Whether it can go to the device without a slot in RAM.
  bool skips_ram(WeightId id) const;

  // Whether a request for a tile would first wait for another device's copy.
  bool is_held_up(WeightId id, Tier tier) const;

  // Starts to bring it there, from the other tier or the drive. False if that takes a slot, and
  // none is free.
  bool request(WeightId id, Tier tier, Priority priority = Priority::needed);
  // These two take weights of one device.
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
    DeviceTraffic secondary_experts;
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

  struct OnDevice {
    OnDevice(Device& device, const Weights& weights, const ExpertPools& pools,
             uint64_t most_ring_bytes);

    Lease resident;
    Lease ring_lease;
    SlotPool ring;
    std::deque<Lease> expert_leases;
    std::deque<SlotPool> experts;
  };

  size_t pool_index(ExpertId id) const { return expert_pools_.pool_of_layer[layer_indices_[id]]; }
  TileId tile_of(WeightId id) const { return (id - experts()) % weights_.tiles.size(); }
  bool is_resident(TileId tile) const;
  bool is_visitor(WeightId id) const { return id >= id_of(weights_.tiles.size()); }
  bool in_ring(WeightId id, Tier tier) const {
    return &pool(id, tier) == (tier == Tier::ram ? &ram_ring_ : &on_[device_of(id)].ring);
  }
  std::vector<Extent> extents(WeightId id) const;
  // Empty without a timeline.
  std::string label(WeightId id) const;
  void wait_for(WeightId id, const DriveQueue::Ticket& ticket);
  const std::byte* mapped(WeightId id) const;
  void read(WeightId id, Tier tier, uint32_t index, Priority priority);
  void copy(WeightId id, Tier tier, uint32_t index, Slot* from, Device& device);
  void place_tile(TileId tile, const Placement& next);
  void resize_experts(size_t index, Tier tier, size_t device, uint64_t slots);
  void resize_device(size_t device);

  Weights weights_;
  ExpertPools expert_pools_;
  std::vector<uint32_t> layer_indices_;
  Devices devices_;
  DriveQueue& drive_;
  const PageSource& pages_;
  Plan plan_;
  std::vector<uint64_t> all_device_slots_;

  std::deque<OnDevice> on_;
  bool reads_to_device_ = false;
  bool spins_ = !device().kernels.is_cpu();
  SlotPool ram_ring_;
  std::deque<SlotPool> ram_experts_;
  PerTier<std::vector<std::unique_ptr<SlotPool>>> homes_;  // of tiles, with one slot each
  PerTier<Places> places_;
  std::vector<uint8_t> device_indices_;
  Moved moved_;
  std::shared_ptr<std::atomic<uint64_t>> expert_bytes_read_ =
      std::make_shared<std::atomic<uint64_t>>();
};

}  // namespace spillway
