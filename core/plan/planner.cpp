#include "plan/planner.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/units.hpp"

namespace spillway {

namespace {

// Enough to keep the link busy while the CPU computes its share of a layer, and a drive's queue
// deep. Every byte more is a resident byte less.
constexpr uint64_t ring_tiles = 8;

uint64_t largest_tile(std::span<const Tile> tiles) {
  uint64_t largest = 0;
  for (const Tile& tile : tiles) largest = std::max(largest, device_footprint(tile));
  return largest;
}

uint64_t ring_size(std::optional<uint64_t> chosen, std::optional<uint64_t> advised, uint64_t slot,
                   uint64_t room) {
  if (chosen) return *chosen;
  if (advised) return std::max(slot, std::min(*advised, room / 2) / page_bytes * page_bytes);
  return std::clamp<uint64_t>(room / 4 / slot, 1, ring_tiles) * slot;
}

void fill_main(Plan& plan, std::span<const Tile> tiles, std::span<const TileId> order,
               uint64_t room, uint64_t lookup_room) {
  uint64_t used = 0;
  for (const TileId id : order) {
    const uint64_t limit = tiles[id].role == TileRole::lookup ? std::min(room, lookup_room) : room;
    const bool fits = used + device_footprint(tiles[id]) <= limit;
    plan.placements[id] = fits ? Placement{Tier::device, 0, used} : Placement{};
    if (fits) used += device_footprint(tiles[id]);
  }
  plan.devices[0].region = used + device_alignment;
}

// From the other end of the order, so that its tiles stay put as the main device's come and go, and
// are those that cost the fewest round trips.
void fill_secondary(Plan& plan, uint32_t device, std::span<const Tile> tiles,
                    std::span<const TileId> order, uint64_t room) {
  uint64_t used = 0;
  for (size_t rank = order.size(); rank-- > 0;) {
    const TileId id = order[rank];
    Placement& placement = plan.placements[id];
    if (placement.tier == Tier::device || tiles[id].role == TileRole::lookup) continue;
    if (used + device_footprint(tiles[id]) > room) break;
    placement = {Tier::device, device, used};
    used += device_footprint(tiles[id]);
  }
  plan.devices[device].region = used > 0 ? used + device_alignment : 0;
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

// They take the tiles that the main device has left, and then the experts.
void place_on_secondaries(Plan& plan, const Weights& weights, const ExpertPools& pools,
                          const Budgets& budgets, const Layout& layout,
                          std::span<const TileId> order) {
  const auto tiles = weights.tiles;
  const std::vector<Placement> unplaced = plan.placements;
  const auto room_of = [&](size_t device) {
    return less(budgets.secondary_bytes[device - 1], (2 + pools.pools.size()) * device_alignment);
  };
  for (const bool streams : {false, true}) {
    if (streams && !spills(plan, tiles, false)) break;
    plan.placements = unplaced;
    for (uint32_t device = 1; device < plan.devices.size(); ++device) {
      const uint64_t room = room_of(device);
      const uint64_t ring =
          ring_size(budgets.device_ring, layout.device_ring, largest_tile(tiles), room);
      plan.devices[device].ring = streams && ring <= room ? ring : 0;
      fill_secondary(
          plan, device, tiles, order,
          std::min(room - plan.devices[device].ring, budgets.device_weights.value_or(UINT64_MAX)));
    }
  }
  const bool shares_prompts = weights.experts.empty() && plan.placements != unplaced;
  for (size_t device = 1; device < plan.devices.size(); ++device) {
    DevicePlan& own = plan.devices[device];
    if (own.ring == 0 && shares_prompts) {
      // For the other devices' tiles, but not at the cost of a resident one.
      const uint64_t slot = largest_tile(tiles);
      own.ring = std::min(budgets.device_ring.value_or(ring_tiles * slot),
                          less(room_of(device), own.region) / slot * slot);
    }
    std::vector<uint64_t> slots = plan.device_slots();
    for (size_t i = 0; i < slots.size(); ++i) slots[i] = pools.pools[i].experts - slots[i];
    const uint64_t whole = pools.bytes(Tier::device, slots);
    const uint64_t room =
        std::min(less(room_of(device), own.bytes()), budgets.device_experts.value_or(UINT64_MAX));
    for (uint64_t& count : slots) count = room < whole ? count * room / whole : count;
    own.cache = pools.bytes(Tier::device, slots);
    own.slots = std::move(slots);
  }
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
      "weight streamed.",
      memory, binary_size(room), binary_size(needed));
}

// Reads of experts land in their cache in RAM, so it has a few slots even where it is not wanted.
uint64_t landing_bytes(const ExpertPools& pools, uint64_t room) {
  const uint64_t least = pools.least_bytes(Tier::ram);
  return std::clamp(room / 16, least, 32 * least);
}

void place_experts(Plan& plan, const Weights& weights, const ExpertPools& pools,
                   uint64_t ram_bytes) {
  plan.ram_slots = pools.slots(Tier::ram, ram_bytes);
  const std::vector<uint64_t> on_devices = plan.device_slots();
  for (size_t index = 0; index < pools.pools.size(); ++index) {
    uint64_t bytes = 0;
    for (size_t layer = 0; layer < weights.experts.size(); ++layer) {
      if (pools.pool_of_layer[layer] == index) bytes = weights.experts[layer].bytes();
    }
    for (DevicePlan& device : plan.devices) device.weights += device.slots[index] * bytes;
    const uint64_t spilled = pools.pools[index].experts - on_devices[index];
    const uint64_t in_ram = std::min(spilled, plan.ram_slots[index]);
    plan.expert_weights +=
        {{on_devices[index] * bytes, in_ram * bytes, (spilled - in_ram) * bytes}};
  }
  plan.weights += plan.expert_weights;
  plan.reads |= plan.expert_weights[Tier::storage] > 0;
}

}  // namespace

std::vector<uint64_t> Plan::device_slots() const {
  std::vector<uint64_t> all(main().slots.size());
  for (const DevicePlan& device : devices) {
    for (size_t i = 0; i < device.slots.size(); ++i) all[i] += device.slots[i];
  }
  return all;
}

bool Plan::has_secondary_experts() const {
  return std::any_of(devices.begin() + 1, devices.end(),
                     [](const DevicePlan& device) { return device.cache > 0; });
}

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

// A read is widened to whole pages on both sides.
uint64_t ring_slot_bytes(std::span<const Tile> tiles, Tier tier) {
  const uint64_t largest = largest_tile(tiles);
  return tier == Tier::device ? largest : spw::round_up(largest, page_bytes) + page_bytes;
}

uint64_t least_device_bytes(const Weights& weights, const Budgets& budgets) {
  return budgets.device_ring.value_or(largest_tile(weights.tiles)) + 2 * device_alignment +
         ExpertPools(weights.experts).least_bytes(Tier::device);
}

uint64_t least_ram_bytes(const Weights& weights, const Budgets& budgets) {
  return budgets.ram_ring.value_or(ring_slot_bytes(weights.tiles, Tier::ram)) +
         ExpertPools(weights.experts).least_bytes(Tier::ram);
}

// Every token needs the tiles and few need any one expert, so in each tier tiles come first.
Plan make_plan(const Weights& weights, const Budgets& budgets, uint64_t demand,
               const Layout& layout) {
  const auto tiles = weights.tiles;
  check_ring("tiers.device.ring", budgets.device_ring, largest_tile(tiles));
  check_ring("tiers.host.ring", budgets.ram_ring, ring_slot_bytes(tiles, Tier::ram));
  const uint64_t device_least = demand + least_device_bytes(weights, budgets);
  const uint64_t ram_least =
      (budgets.device_is_cpu ? device_least : 0) + least_ram_bytes(weights, budgets);
  check_room("RAM", budgets.ram_bytes, ram_least);
  check_room("VRAM", budgets.device_bytes, device_least);

  Plan plan;
  plan.placements.resize(tiles.size());
  plan.devices.resize(1 + budgets.secondary_bytes.size());
  DevicePlan& main = plan.devices[0];
  const ExpertPools pools(weights.experts);
  const uint64_t least_experts = pools.least_bytes(Tier::device);
  const uint64_t landing = landing_bytes(pools, budgets.ram_bytes - ram_least);
  uint64_t ram_room = budgets.ram_bytes - landing;
  plan.ram_ring = ring_size(budgets.ram_ring, layout.ram_ring, ring_slot_bytes(tiles, Tier::ram),
                            ram_room - (budgets.device_is_cpu ? device_least : 0));
  ram_room -= plan.ram_ring;
  const uint64_t device_room =
      std::min(budgets.device_bytes, budgets.device_is_cpu ? ram_room : UINT64_MAX) - demand -
      least_experts - 2 * device_alignment;
  const uint64_t more_experts =
      less(std::min(pools.whole_bytes(Tier::device), budgets.device_experts.value_or(UINT64_MAX)),
           least_experts);

  const std::vector<TileId> order =
      layout.keep_order.empty() ? residency_order(tiles) : layout.keep_order;
  const auto fill_beside_ring = [&](uint64_t ring) {
    main.ring = ring;
    fill_main(plan, tiles, order,
              std::min(device_room - ring, budgets.device_weights.value_or(UINT64_MAX)),
              less(device_room - ring, more_experts));
  };
  fill_beside_ring(0);
  // Lookup tiles cross the ring only once, as they load, so one slot serves them.
  if (spills(plan, tiles, true)) fill_beside_ring(largest_tile(tiles));
  if (spills(plan, tiles, false)) {
    fill_beside_ring(
        ring_size(budgets.device_ring, layout.device_ring, largest_tile(tiles), device_room));
  }
  const uint64_t taken = main.region + main.ring;
  main.slots = pools.slots(
      Tier::device,
      least_experts + std::min(less(device_room + device_alignment, taken), more_experts));
  main.cache = pools.bytes(Tier::device, main.slots);
  if (plan.devices.size() > 1) place_on_secondaries(plan, weights, pools, budgets, layout, order);
  plan.streams = spills(plan, tiles, false);

  if (budgets.device_is_cpu) ram_room = less(ram_room, demand + main.bytes());
  // Where experts go to the drive, each byte of RAM saves reads in every pass. A ring that only
  // loads can then be shallow, and a lookup table, of which a token reads one row, stays out.
  const uint64_t off_devices =
      pools.whole_bytes(Tier::ram) - pools.bytes(Tier::ram, plan.device_slots());
  const uint64_t spilled_experts =
      less(std::min(off_devices, budgets.ram_experts.value_or(UINT64_MAX)), landing);
  if (spilled_experts > ram_room && !plan.streams && !budgets.ram_ring) {
    const uint64_t shallow = std::min(plan.ram_ring, 2 * ring_slot_bytes(tiles, Tier::ram));
    ram_room += std::exchange(plan.ram_ring, shallow) - shallow;
  }
  uint64_t tile_room = std::min(ram_room, budgets.ram_weights.value_or(UINT64_MAX));
  for (const TileId id : order) {
    Placement& placement = plan.placements[id];
    const uint64_t footprint = budgets.ram_footprint(tiles[id]);
    const bool yields =
        tiles[id].role == TileRole::lookup && footprint + spilled_experts > ram_room;
    if (placement.tier != Tier::device && footprint <= tile_room && !yields) {
      placement.tier = Tier::ram;
      tile_room -= footprint;
      ram_room -= footprint;
    }
    plan.weights[placement.tier] += tiles[id].extent.bytes;
    if (placement.tier == Tier::device)
      plan.devices[placement.device].weights += tiles[id].extent.bytes;
    plan.reads |= placement.tier == Tier::storage && tiles[id].role != TileRole::lookup;
  }
  // The hundredth is for the rounding to huge pages.
  const uint64_t more_ram = off_devices > 0 ? ram_room : 0;
  place_experts(
      plan, weights, pools,
      std::min(landing + more_ram - more_ram / 100, budgets.ram_experts.value_or(UINT64_MAX)));
  return plan;
}

std::vector<bool> choose_cpu_tiles(std::span<const Tile> tiles, const Plan& plan, double share) {
  std::vector<bool> chosen(tiles.size());
  double owed = 0;
  for (size_t id = 0; id < tiles.size(); ++id) {
    if (plan.placements[id].tier != Tier::ram || tiles[id].role == TileRole::lookup) continue;
    const auto bytes = static_cast<double>(tiles[id].extent.bytes);
    owed += share * bytes;
    chosen[id] = owed > bytes / 2;
    if (chosen[id]) owed -= bytes;
  }
  return chosen;
}

}  // namespace spillway
