// Where each tile lives: a pure function of the tiles and the budgets.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "plan/expert.hpp"

namespace spillway {

struct Budgets {
  // For tiles, rings and the caller's demand together.
  uint64_t device_bytes = 0;
  uint64_t ram_bytes = 0;
  // Without a GPU, what the device tier takes comes out of `ram_bytes` too.
  bool device_is_cpu = false;

  // The user's own choices, each for every device. Weights are capped by them, and rings take
  // exactly this much.
  std::optional<uint64_t> device_weights;
  std::optional<uint64_t> device_ring;
  std::optional<uint64_t> ram_weights;
  std::optional<uint64_t> ram_ring;
  std::optional<uint64_t> device_experts;
  std::optional<uint64_t> ram_experts;

  // The RAM that a tile takes in its tier.
  std::function<uint64_t(const Tile&)> ram_footprint = [](const Tile& tile) {
    return tile.extent.bytes;
  };

  // For the tiles, the ring and the experts of each secondary device.
  std::vector<uint64_t> secondary_bytes;
};

struct Placement {
  Tier tier = Tier::storage;
  uint32_t device = 0;  // that holds it
  uint64_t device_offset = 0;

  // A tile that visits another device passes through RAM.
  Tier tier_for(size_t computing) const {
    return tier == Tier::device && device != computing ? Tier::ram : tier;
  }
  bool operator==(const Placement&) const = default;
};

struct DevicePlan {
  uint64_t region = 0;  // holds its tiles
  uint64_t ring = 0;
  std::vector<uint64_t> slots;  // for each pool of experts
  uint64_t cache = 0;           // the bytes of those
  uint64_t weights = 0;         // the bytes of its tiles and experts

  uint64_t bytes() const { return region + ring + cache; }
  bool operator==(const DevicePlan&) const = default;
};

struct Plan {
  std::vector<Placement> placements;  // one for each tile
  TierBytes weights;     // the experts count in the fastest tier that has room for them
  bool streams = false;  // some tile that every pass needs is not resident
  bool reads = false;    // passes read from the drive
  std::vector<DevicePlan> devices = std::vector<DevicePlan>(1);
  uint64_t ram_ring = 0;  // between storage and the link

  std::vector<uint64_t> ram_slots;  // for each pool of experts
  TierBytes expert_weights;         // their part of `weights`

  const DevicePlan& main() const { return devices[0]; }
  // For each pool of experts, on all devices together.
  std::vector<uint64_t> device_slots() const;
  bool has_secondary_experts() const;
  bool caches_experts() const {
    return expert_weights[Tier::ram] + expert_weights[Tier::storage] > 0;
  }
  bool spills() const { return streams || caches_experts(); }

  bool operator==(const Plan&) const = default;
};

// What a prefetch policy may change. The user's rings come first, and these are clamped.
struct Layout {
  std::optional<uint64_t> device_ring;
  std::optional<uint64_t> ram_ring;
  std::vector<TileId> keep_order;  // empty for `residency_order`
};

// The tiles, from the last to spill to the first. Any tail of it is spread evenly over a pass.
std::vector<TileId> residency_order(std::span<const Tile> tiles);

// Of one slot in that tier's ring.
uint64_t ring_slot_bytes(std::span<const Tile> tiles, Tier tier);

// The memory that must be free for any plan at all: the smallest rings and caches.
uint64_t least_device_bytes(const Weights& weights, const Budgets& budgets);
uint64_t least_ram_bytes(const Weights& weights, const Budgets& budgets);

// `demand` is the main device's memory wanted for other things, such as the KV cache. As it
// changes, all but a few tiles keep their place. Refuses a budget that is too small, saying what is
// needed.
Plan make_plan(const Weights& weights, const Budgets& budgets, uint64_t demand,
               const Layout& layout = {});

// Marks about `share` of the RAM tier's bytes, evenly spread, for the CPU to compute in place.
std::vector<bool> choose_cpu_tiles(std::span<const Tile> tiles, const Plan& plan, double share);

}  // namespace spillway
