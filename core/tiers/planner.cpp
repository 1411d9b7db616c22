#include "tiers/planner.hpp"

#include <algorithm>
#include <numeric>

#include "host/units.hpp"

namespace spillway {

namespace {

// Enough to keep the link busy while the host computes its share of a layer, and a drive's queue
// deep. Every byte more is a resident byte less.
constexpr uint64_t ring_tiles = 8;

uint64_t largest_tile(std::span<const Tile> tiles) {
  uint64_t largest = 0;
  for (const Tile& tile : tiles) largest = std::max(largest, device_footprint(tile));
  return largest;
}

// A read is widened to whole pages on both sides.
uint64_t host_ring_slot(std::span<const Tile> tiles) {
  return spw::round_up(largest_tile(tiles), page_bytes) + page_bytes;
}

uint64_t ring_size(std::optional<uint64_t> chosen, std::optional<uint64_t> advised, uint64_t slot,
                   uint64_t room) {
  if (chosen) return *chosen;
  if (advised) return std::max(slot, std::min(*advised, room / 2) / page_bytes * page_bytes);
  return std::clamp<uint64_t>(room / 4 / slot, 1, ring_tiles) * slot;
}

void fill_device(Plan& plan, std::span<const Tile> tiles, std::span<const TileId> order,
                 uint64_t room) {
  uint64_t used = 0;
  for (const TileId id : order) {
    const bool fits = device_footprint(tiles[id]) <= room - used;
    plan.placements[id] = fits ? Placement{Tier::device, used} : Placement{};
    if (fits) used += device_footprint(tiles[id]);
  }
  plan.device_region = used + device_alignment;
}

bool spills(const Plan& plan, std::span<const Tile> tiles, bool counting_lookups) {
  for (size_t id = 0; id < tiles.size(); ++id) {
    if (plan.placements[id].tier != Tier::device &&
        (counting_lookups || tiles[id].role != TileRole::lookup)) {
      return true;
    }
  }
  return false;
}

void check_ring(const char* key, std::optional<uint64_t> chosen, uint64_t slot) {
  if (chosen && *chosen < slot) {
    refuse("{} is {}, and one tile needs {} ({} bytes). Raise it, or lower tiers.tile.", key,
           binary_size(*chosen), binary_size(slot), slot);
  }
}

void check_room(const char* memory, uint64_t room, uint64_t needed) {
  if (room >= needed) return;
  refuse(
      "the {} budget leaves {}, and this model needs at least {} for its buffers, with every "
      "weight streamed. Allow {} more.",
      memory, binary_size(room), binary_size(needed), binary_size(needed - room));
}

}  // namespace

// Within a role, tiles are ordered by the fraction of their rank times the golden ratio.
std::vector<TileId> residency_order(std::span<const Tile> tiles) {
  std::vector<std::pair<TileRole, uint32_t>> keys;
  keys.reserve(tiles.size());
  std::array<uint32_t, 3> ranks{};
  for (const Tile& tile : tiles) {
    keys.emplace_back(tile.role, ranks[static_cast<size_t>(tile.role)]++ * 0x9e3779b9U);
  }
  std::vector<TileId> order(tiles.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](TileId id) { return keys[id]; });
  return order;
}

uint64_t least_device_bytes(std::span<const Tile> tiles, const Budgets& budgets) {
  return budgets.device_ring.value_or(largest_tile(tiles)) + 2 * device_alignment;
}

uint64_t least_host_bytes(std::span<const Tile> tiles, const Budgets& budgets) {
  return budgets.host_ring.value_or(host_ring_slot(tiles));
}

Plan make_plan(std::span<const Tile> tiles, const Budgets& budgets, uint64_t demand,
               const Layout& layout) {
  check_ring("tiers.device.ring", budgets.device_ring, largest_tile(tiles));
  check_ring("tiers.host.ring", budgets.host_ring, host_ring_slot(tiles));
  const uint64_t device_least = demand + least_device_bytes(tiles, budgets);
  const uint64_t host_taken = budgets.device_is_host ? device_least : 0;
  check_room("RAM", budgets.host_bytes, host_taken + least_host_bytes(tiles, budgets));
  check_room("VRAM", budgets.device_bytes, device_least);

  Plan plan;
  plan.placements.resize(tiles.size());
  plan.host_ring = ring_size(budgets.host_ring, layout.host_ring, host_ring_slot(tiles),
                             budgets.host_bytes - host_taken);
  uint64_t host_room = budgets.host_bytes - plan.host_ring;
  const uint64_t device_room =
      std::min(budgets.device_bytes, budgets.device_is_host ? host_room : UINT64_MAX) - demand -
      2 * device_alignment;

  const std::vector<TileId> order =
      layout.keep_order.empty() ? residency_order(tiles) : layout.keep_order;
  const auto fill_beside_ring = [&](uint64_t ring) {
    plan.device_ring = ring;
    fill_device(plan, tiles, order,
                std::min(device_room - ring, budgets.device_weights.value_or(UINT64_MAX)));
  };
  fill_beside_ring(0);
  // Lookup tiles cross the ring only once, as they load, so one slot serves them.
  if (spills(plan, tiles, true)) fill_beside_ring(largest_tile(tiles));
  plan.streams = spills(plan, tiles, false);
  if (plan.streams) {
    fill_beside_ring(
        ring_size(budgets.device_ring, layout.device_ring, largest_tile(tiles), device_room));
  }

  if (budgets.device_is_host) {
    host_room -= std::min(host_room, demand + plan.device_region + plan.device_ring);
  }
  host_room = std::min(host_room, budgets.host_weights.value_or(UINT64_MAX));
  for (const TileId id : order) {
    Placement& placement = plan.placements[id];
    if (placement.tier != Tier::device && budgets.host_footprint(tiles[id]) <= host_room) {
      placement.tier = Tier::host;
      host_room -= budgets.host_footprint(tiles[id]);
    }
    plan.weights[placement.tier] += tiles[id].extent.bytes;
  }
  return plan;
}

std::vector<bool> choose_host_tiles(std::span<const Tile> tiles, const Plan& plan, double share) {
  std::vector<bool> chosen(tiles.size());
  double owed = 0;
  for (size_t id = 0; id < tiles.size(); ++id) {
    if (plan.placements[id].tier != Tier::host || tiles[id].role == TileRole::lookup) continue;
    const auto bytes = static_cast<double>(tiles[id].extent.bytes);
    owed += share * bytes;
    chosen[id] = owed > bytes / 2;
    if (chosen[id]) owed -= bytes;
  }
  return chosen;
}

}  // namespace spillway
