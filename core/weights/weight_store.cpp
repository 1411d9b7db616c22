#include "weights/weight_store.hpp"

#include <algorithm>

#include "base/log.hpp"

namespace spillway {

namespace {

// Experts in RAM are allocated and pinned many at a time, to waste little of a huge page.
constexpr uint64_t block_bytes = 256 * MiB;
constexpr uint64_t spin_ns = 5'000'000;
constexpr std::array both_tiers{Tier::device, Tier::ram};

Tier other(Tier tier) { return tier == Tier::device ? Tier::ram : Tier::device; }

}  // namespace

WeightStore::WeightStore(const Weights& weights, std::span<Device* const> devices,
                         DriveQueue& drive, const PageSource& pages, uint64_t most_ring_bytes)
    : weights_(weights),
      expert_pools_(weights.experts),
      devices_(devices),
      drive_(drive),
      pages_(pages),
      ring_lease_(device(),
                  std::min(most_ring_bytes,
                           weights.tiles.size() * ring_slot_bytes(weights.tiles, Tier::device)) +
                      2 * page_bytes) {
  uint64_t tile_bytes = device_alignment;
  for (const Tile& tile : weights.tiles) tile_bytes += device_footprint(tile);
  for (Device* each : devices) resident_.emplace_back(*each, tile_bytes);
  for (const auto& [bytes, count] : expert_pools_.pools) {
    const Lease& lease =
        expert_leases_.emplace_back(device(), count * bytes[Tier::device] + device_alignment);
    expert_slots_[Tier::device].emplace_back(device(), bytes[Tier::device], lease.data());
    expert_slots_[Tier::ram].emplace_back(
        device(), bytes[Tier::ram], spw::divide_up(block_bytes, bytes[Tier::ram]), drive, pages);
  }
  for (uint32_t i = 0; i < weights.experts.size(); ++i) {
    layer_indices_.insert(layer_indices_.end(), weights.experts[i].count, i);
  }
  rings_[Tier::device].emplace(device(), ring_slot_bytes(weights.tiles, Tier::device),
                               ring_lease_.data());
  rings_[Tier::ram].emplace(device(), ring_slot_bytes(weights.tiles, Tier::ram),
                            weights.tiles.size(), drive, pages);
  for (const Tier tier : both_tiers) {
    for (const uint32_t layer : layer_indices_) {
      places_[tier].pools.push_back(&expert_slots_[tier][expert_pools_.pool_of_layer[layer]]);
    }
    places_[tier].pools.resize(id_of(weights.tiles.size()), &*rings_[tier]);
    places_[tier].slots.resize(id_of(weights.tiles.size()), SlotPool::none);
    homes_[tier].resize(weights.tiles.size());
  }
  plan_.placements.resize(weights.tiles.size());
}

WeightStore::~WeightStore() {
  abandon();
  if (reads_to_device_) drive_.unregister_buffer(ring_lease_.data());
}

void WeightStore::place_tile(TileId tile, const Placement& next) {
  const WeightId id = id_of(tile);
  Device& owner = *devices_[next.device];
  for (const Tier tier : both_tiers) {
    auto& home = homes_[tier][tile];
    const bool stays = next == plan_.placements[tile] && next.tier == tier && holds(id, tier);
    const bool feeds = tier == Tier::ram && next.tier != Tier::storage && holds(id, tier) &&
                       at_home(tile, Tier::device) == nullptr;
    if (stays || feeds) continue;
    evict(id, tier);
    home.reset();
    if (next.tier == tier) {
      const uint64_t bytes = drive_.aligned(weights_.tiles[tile].extent).bytes;
      home = tier == Tier::ram
                 ? std::make_unique<SlotPool>(owner, bytes, 1, drive_, pages_)
                 : std::make_unique<SlotPool>(owner, bytes,
                                              resident_[next.device].data() + next.device_offset);
      home->resize(1);
    }
    places_[tier].pools[id] = home ? home.get() : &*rings_[tier];
  }
  plan_.placements[tile] = next;
}

// Those in the slots that go move down into free ones.
void WeightStore::resize_experts(size_t index, Tier tier, uint64_t slots) {
  SlotPool& pool = expert_slots_[tier][index];
  const size_t kept = pool.kept_at(slots);
  for (uint32_t from = kept; from < pool.size(); ++from) {
    const WeightId id = pool.owners()[from];
    if (id == SlotPool::none) continue;
    places_[tier].slots[id] = pool.move_below(from, kept);
  }
  device().link.finish();
  if (tier == Tier::device) {
    expert_leases_[index].resize(slots * pool.slot_bytes() + device_alignment);
  }
  pool.resize(slots);
}

void WeightStore::replace_plan(Plan plan) {
  for (TileId tile = 0; tile < weights_.tiles.size(); ++tile)
    place_tile(tile, plan.placements[tile]);
  plan_ = std::move(plan);
  const auto ring_slots = [&](Tier tier, uint64_t bytes) {
    return std::min(bytes / rings_[tier]->slot_bytes(), weights_.tiles.size());
  };
  rings_[Tier::ram]->resize(ring_slots(Tier::ram, plan_.ram_ring));
  SlotPool& ring = *rings_[Tier::device];
  ring.resize(ring_slots(Tier::device, plan_.device_ring));
  const uint64_t ring_bytes =
      ring.size() > 0
          ? spw::round_up(ring.size() * ring.slot_bytes() + device_alignment, page_bytes)
          : 0;
  Lease& resident = resident_[plan_.placements.front().device];

  // The leases trade the same memory, so whatever shrinks goes first.
  if (std::exchange(reads_to_device_, false)) drive_.unregister_buffer(ring_lease_.data());
  resident.shrink_to(plan_.device_region);
  ring_lease_.shrink_to(ring_bytes);
  for (size_t i = 0; i < expert_leases_.size(); ++i) {
    resize_experts(i, Tier::device,
                   std::min(plan_.device_slots[i], expert_pool(i, Tier::device).size()));
    resize_experts(i, Tier::ram, plan_.ram_slots[i]);
  }
  resident.resize(plan_.device_region);
  ring_lease_.resize(ring_bytes);
  for (size_t i = 0; i < expert_leases_.size(); ++i) {
    resize_experts(i, Tier::device, plan_.device_slots[i]);
  }

  // A widened read would put the tile at an address that kernels cannot use.
  const bool direct = std::ranges::all_of(weights_.tiles, [&](const Tile& tile) {
    const spw_shard& shard = drive_.shard(tile.extent.shard);
    return (shard.flags & SPW_SHARD_READS_TO_DEVICE) != 0 && shard.alignment == 1;
  });
  if (direct && plan_.reads && ring_bytes > 0 && !device().kernels.is_cpu()) {
    drive_.register_buffer(ring_lease_.data(), ring_bytes, SPW_MEMORY_DEVICE);
    reads_to_device_ = true;
  }
}

std::byte* WeightStore::at_home(TileId tile, Tier tier) const {
  const WeightId id = id_of(tile);
  const bool there = plan_.placements[tile].tier == tier && holds(id, tier) && !slot(id, tier).read;
  return there ? slot(id, tier).parts[0] : nullptr;
}

bool WeightStore::settled(TileId tile) const {
  const Tier tier = plan_.placements[tile].tier;
  return tier == Tier::storage || at_home(tile, tier) != nullptr;
}

void WeightStore::drop_spare_ram() {
  device().link.finish();
  for (TileId tile = 0; tile < weights_.tiles.size(); ++tile) {
    if (at_home(tile, Tier::device) != nullptr) place_tile(tile, plan_.placements[tile]);
  }
  const auto empty = [&](SlotPool& pool) {
    const size_t slots = pool.size();
    for (const WeightId id : pool.owners()) {
      if (id != SlotPool::none) evict(id, Tier::ram);
    }
    pool.resize(0);
    pool.resize(slots);
  };
  if (!plan_.streams) empty(*rings_[Tier::ram]);
  if (!plan_.caches_experts()) std::ranges::for_each(expert_slots_[Tier::ram], empty);
}

std::vector<Extent> WeightStore::extents(WeightId id) const {
  if (id >= experts()) return {weights_.tiles[id - experts()].extent};
  const ExpertLayer& layer = layer_of(id);
  return {layer.extent(id, 0), layer.extent(id, 1), layer.extent(id, 2)};
}

std::string WeightStore::label(WeightId id) const {
  if (drive_.timeline() == nullptr) return {};
  if (id >= experts()) return fmt::format("tile {}", id - experts());
  return fmt::format("expert {}.{}", layer_of(id).layer, id - layer_of(id).first);
}

// A tile that has no place of its own in RAM, where the plugin offers its whole file.
const std::byte* WeightStore::mapped(WeightId id) const {
  if (&pool(id, Tier::ram) != &*rings_[Tier::ram]) return nullptr;
  const Extent& extent = weights_.tiles[id - experts()].extent;
  const auto* file = static_cast<const std::byte*>(drive_.shard(extent.shard).in_place);
  return file != nullptr ? file + extent.offset : nullptr;
}

bool WeightStore::skips_ram(WeightId id) const {
  return mapped(id) != nullptr || (reads_to_device_ && id >= experts() &&
                                   plan_.placements[id - experts()].tier == Tier::storage);
}

bool WeightStore::request(WeightId id, Tier tier, Priority priority) {
  if (holds(id, tier)) return true;
  SlotPool& to = pool(id, tier);
  if (to.free_count() == 0) return false;
  if (tier == Tier::device && !skips_ram(id) && !request(id, Tier::ram, priority)) return false;
  const uint32_t index = places_[tier].slots[id] = to.take(id);
  try {
    if (holds(id, other(tier))) {
      copy(id, tier, index, &slot(id, other(tier)));
    } else if (tier == Tier::device && mapped(id) != nullptr) {
      copy(id, tier, index, nullptr);
    } else {
      read(id, tier, index, priority);
    }
  } catch (...) {
    evict(id, tier);
    throw;
  }
  return true;
}

// Where reads need no widening, a weight lies in RAM as on the device, and moves in one copy.
void WeightStore::read(WeightId id, Tier tier, uint32_t index, Priority priority) {
  SlotPool& to = pool(id, tier);
  Slot& slot = to[index];
  ReadJob job{
      .priority = priority,
      .memory = tier == Tier::ram ? SPW_MEMORY_HOST : SPW_MEMORY_DEVICE,
      .buffer = tier == Tier::ram ? to.block(index) : nullptr,
      .counter = id < experts() && priority != Priority::background ? expert_bytes_read_ : nullptr,
      .label = label(id)};
  uint64_t offset = 0;
  for (const Extent& extent : extents(id)) {
    const Extent around = drive_.aligned(extent);
    offset = spw::round_up(
        offset, std::max<uint64_t>(drive_.shard(extent.shard).alignment, device_alignment));
    slot.parts[job.reads.size()] = to.address(index) + offset + (extent.offset - around.offset);
    job.reads.push_back({around, to.address(index) + offset});
    offset += around.bytes;
  }
  job.may_start = [&link = to.device().link, copied = slot.copied, used = slot.used] {
    return link.copies().reached(copied) && link.uses().reached(used);
  };
  if (job.may_start()) job.may_start = nullptr;
  slot.read = drive_.submit(std::move(job));
}

void WeightStore::copy(WeightId id, Tier tier, uint32_t index, Slot* from) {
  SlotPool& to = pool(id, tier);
  Slot& slot = to[index];
  const int32_t direction = tier == Tier::device ? SPW_COPY_TO_DEVICE : SPW_COPY_TO_HOST;
  std::vector<spw_copy> copies;
  uint64_t offset = 0;
  size_t part = 0;
  for (const Extent& extent : extents(id)) {
    const std::byte* source = from != nullptr ? from->parts[part] : mapped(id);
    std::byte* const target = slot.parts[part] = to.address(index) + offset;
    const auto gap = part > 0 ? target - static_cast<std::byte*>(copies.back().destination) : 0;
    if (part++ > 0 && source - gap == copies.back().source) {
      copies.back() =
          make_copy(direction, copies.back().destination, source - gap, gap + extent.bytes);
    } else {
      copies.push_back(make_copy(direction, target, source, extent.bytes));
    }
    offset += spw::round_up(extent.bytes, device_alignment);
    moved_.experts[Road::link] += id < experts() && tier == Tier::device ? extent.bytes : 0;
  }
  ReadBuffer* const ram = from != nullptr ? &block_of(id) : nullptr;
  auto start = [&owner = to.device(), &slot, from, ram, copies = std::move(copies),
                name = tier == Tier::ram && drive_.timeline() != nullptr ? label(id) + " down"
                                                                         : label(id)] {
    if (ram != nullptr) ram->pin_once(owner.kernels);
    slot.filled = slot.copied = owner.link.copy(copies, slot.used, name);
    if (from != nullptr) from->copied = slot.copied;
  };
  if (from == nullptr || !from->read) return start();
  slot.read = from->read;
  drive_.then(slot.read, std::move(start));
}

void WeightStore::wait_for(WeightId id, const DriveQueue::Ticket& ticket) {
  if (DriveQueue::done(ticket)) return drive_.wait(ticket);
  const uint64_t start_ns = now_ns();
  // A GPU stands idle while this thread wakes, and its cores have nothing else to do.
  if (spins_) {
    while (!DriveQueue::done(ticket) && now_ns() - start_ns < spin_ns) std::this_thread::yield();
  }
  drive_.wait(ticket);
  moved_.stall_seconds += seconds_since(start_ns);
  if (Timeline* timeline = drive_.timeline()) timeline->add("waits", label(id), start_ns, now_ns());
}

void WeightStore::pin(std::span<const WeightId> ids, Tier tier) {
  Fence filled = 0;
  for (const WeightId id : ids) {
    Slot& held = slot(id, tier);
    held.pinned = true;
    if (const DriveQueue::Ticket ticket = held.read) {
      wait_for(id, ticket);
      for (const Tier each : both_tiers) {
        if (holds(id, each)) slot(id, each).read.reset();
      }
    }
    filled = std::max(filled, held.filled);
  }
  Fences& copies = pool(ids[0], tier).device().link.copies();
  if (tier == Tier::device) return copies.await_in(SPW_QUEUE_COMPUTE, filled);
  copies.reached(filled, true);
}

void WeightStore::release(std::span<const WeightId> ids, Tier tier) {
  const Fence used = tier == Tier::device ? pool(ids[0], tier).device().link.uses().add() : 0;
  for (const WeightId id : ids) {
    slot(id, tier).used = used;
    slot(id, tier).pinned = false;
  }
}

void WeightStore::evict(WeightId id, Tier tier) {
  if (!holds(id, tier)) return;
  const DriveQueue::Ticket ticket = slot(id, tier).read;
  if (ticket) drive_.cancel(ticket);
  pool(id, tier).give_back(std::exchange(places_[tier].slots[id], SlotPool::none));
  // The other copy waited for the same read. If it is pinned it stays, and fails whoever uses it.
  const bool failed = ticket && DriveQueue::failed(ticket);
  if (failed && holds(id, other(tier)) && !slot(id, other(tier)).pinned) evict(id, other(tier));
}

void WeightStore::leave_ring(WeightId id, Tier tier) {
  if (&pool(id, tier) == &*rings_[tier] && holds(id, tier) && !slot(id, tier).failed()) {
    evict(id, tier);
  }
}

void WeightStore::abandon() noexcept {
  for (const Tier tier : both_tiers) {
    for (WeightId id = 0; id < places_[tier].slots.size(); ++id) {
      if (!holds(id, tier)) continue;
      Slot& held = slot(id, tier);
      held.pinned = false;
      if (held.read) drive_.cancel(held.read);
      if (&pool(id, tier) == &*rings_[tier] || held.failed()) {
        evict(id, tier);
      } else {
        held.read.reset();
      }
    }
  }
  drive_.wait_for_cancelled();
  try {
    for (Device* each : devices_) each->link.finish();
  } catch (const Failure& failure) {
    debug("the device failed while weights were being copied: {}", failure.what());
  }
}

}  // namespace spillway
