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

uint64_t resident_bytes(std::span<const Tile> tiles) {
  uint64_t bytes = device_alignment;
  for (const Tile& tile : tiles) bytes += device_footprint(tile);
  return bytes;
}

}  // namespace

WeightStore::OnDevice::OnDevice(Device& device, const Weights& weights, const ExpertPools& pools,
                                uint64_t most_ring_bytes)
    : resident(device, resident_bytes(weights.tiles)),
      ring_lease(device,
                 std::min(most_ring_bytes,
                          weights.tiles.size() * ring_slot_bytes(weights.tiles, Tier::device)) +
                     2 * page_bytes),
      ring(device, ring_slot_bytes(weights.tiles, Tier::device), ring_lease.data()) {
  for (const auto& [bytes, count] : pools.pools) {
    const Lease& lease =
        expert_leases.emplace_back(device, count * bytes[Tier::device] + device_alignment);
    experts.emplace_back(device, bytes[Tier::device], lease.data());
  }
}

WeightStore::WeightStore(const Weights& weights, Devices devices, DriveQueue& drive,
                         const PageSource& pages, uint64_t most_ring_bytes)
    : weights_(weights),
      expert_pools_(weights.experts),
      devices_(devices),
      drive_(drive),
      pages_(pages),
      ram_ring_(ring_slot_bytes(weights.tiles, Tier::ram), weights.tiles.size(), drive, pages) {
  for (Device* each : devices) on_.emplace_back(*each, weights, expert_pools_, most_ring_bytes);
  for (const ExpertPool& pool : expert_pools_.pools) {
    const uint64_t bytes = pool.slot_bytes[Tier::ram];
    ram_experts_.emplace_back(bytes, spw::divide_up(block_bytes, bytes), drive, pages);
  }
  for (uint32_t i = 0; i < weights.experts.size(); ++i) {
    layer_indices_.insert(layer_indices_.end(), weights.experts[i].count, i);
  }
  device_indices_.resize(id_of(2 * weights.tiles.size()));
  for (const Tier tier : both_tiers) {
    for (ExpertId id = 0; id < experts(); ++id) {
      places_[tier].pools.push_back(&expert_pool(pool_index(id), tier));
    }
    places_[tier].pools.resize(device_indices_.size(),
                               tier == Tier::ram ? &ram_ring_ : &on_[0].ring);
    places_[tier].slots.resize(device_indices_.size(), SlotPool::none);
    homes_[tier].resize(weights.tiles.size());
  }
  plan_.placements.resize(weights.tiles.size());
}

WeightStore::~WeightStore() {
  abandon();
  if (reads_to_device_) drive_.unregister_buffer(on_[0].ring_lease.data());
}

WeightId WeightStore::id_on(TileId tile, size_t device) const {
  const Placement& placement = plan_.placements[tile];
  const bool visits = placement.tier_for(device) != placement.tier;
  return id_of(tile) + (visits ? weights_.tiles.size() : 0);
}

void WeightStore::aim(WeightId id, size_t device) {
  if (holds(id, Tier::device) || (id >= experts() && !in_ring(id, Tier::device))) return;
  device_indices_[id] = device;
  places_[Tier::device].pools[id] =
      id < experts() ? &on_[device].experts[pool_index(id)] : &on_[device].ring;
}

void WeightStore::place_tile(TileId tile, const Placement& next) {
  const WeightId id = id_of(tile);
  for (const Tier tier : both_tiers) {
    auto& home = homes_[tier][tile];
    const bool stays = next == plan_.placements[tile] && next.tier == tier && holds(id, tier);
    const bool feeds =
        tier == Tier::ram && next.tier != Tier::storage && holds(id, tier) && !is_resident(tile);
    if (stays || feeds) continue;
    evict(id, tier);
    home.reset();
    if (next.tier == tier) {
      const uint64_t bytes = drive_.aligned(weights_.tiles[tile].extent).bytes;
      home = tier == Tier::ram ? std::make_unique<SlotPool>(bytes, 1, drive_, pages_)
                               : std::make_unique<SlotPool>(
                                     *devices_[next.device], bytes,
                                     on_[next.device].resident.data() + next.device_offset);
      home->resize(1);
    }
    places_[tier].pools[id] = home ? home.get() : tier == Tier::ram ? &ram_ring_ : &on_[0].ring;
  }
  device_indices_[id] = next.device;
  plan_.placements[tile] = next;
}

// Those in the slots that go move down into free ones.
void WeightStore::resize_experts(size_t index, Tier tier, size_t device, uint64_t slots) {
  SlotPool& pool = expert_pool(index, tier, device);
  const size_t kept = pool.kept_at(slots);
  for (uint32_t from = kept; from < pool.size(); ++from) {
    const WeightId id = pool.owners()[from];
    if (id == SlotPool::none) continue;
    places_[tier].slots[id] = pool.move_below(from, kept);
  }
  finish_all(devices_);
  if (tier == Tier::device) {
    on_[device].expert_leases[index].resize(slots > 0 ? slots * pool.slot_bytes() + device_alignment
                                                      : 0);
  }
  pool.resize(slots);
}

// The leases trade the same memory, so whatever shrinks goes first.
void WeightStore::resize_device(size_t device) {
  const DevicePlan& planned = plan_.devices[device];
  OnDevice& on = on_[device];
  on.ring.resize(std::min(planned.ring / on.ring.slot_bytes(), weights_.tiles.size()));
  const uint64_t ring_bytes =
      on.ring.size() > 0
          ? spw::round_up(on.ring.size() * on.ring.slot_bytes() + device_alignment, page_bytes)
          : 0;
  on.ring_lease.shrink_to(ring_bytes);
  on.resident.resize(planned.region);
  on.ring_lease.resize(ring_bytes);
  for (size_t i = 0; i < on.experts.size(); ++i) {
    resize_experts(i, Tier::device, device, planned.slots[i]);
  }
}

void WeightStore::replace_plan(Plan plan) {
  for (TileId tile = 0; tile < weights_.tiles.size(); ++tile)
    place_tile(tile, plan.placements[tile]);
  plan_ = std::move(plan);
  all_device_slots_ = plan_.device_slots();
  ram_ring_.resize(std::min(plan_.ram_ring / ram_ring_.slot_bytes(), weights_.tiles.size()));
  if (std::exchange(reads_to_device_, false)) drive_.unregister_buffer(on_[0].ring_lease.data());
  for (size_t i = 0; i < ram_experts_.size(); ++i) {
    for (size_t device = 0; device < on_.size(); ++device) {
      resize_experts(i, Tier::device, device,
                     std::min(plan_.devices[device].slots[i], on_[device].experts[i].size()));
    }
    resize_experts(i, Tier::ram, 0, plan_.ram_slots[i]);
  }
  for (ExpertId id = 0; id < experts(); ++id) aim(id, 0);
  for (size_t device = 0; device < on_.size(); ++device) resize_device(device);

  // A widened read would put the tile at an address that kernels cannot use.
  const bool direct = std::ranges::all_of(weights_.tiles, [&](const Tile& tile) {
    const spw_shard& shard = drive_.shard(tile.extent.shard);
    return (shard.flags & SPW_SHARD_READS_TO_DEVICE) != 0 && shard.alignment == 1;
  });
  const Lease& ring = on_[0].ring_lease;
  if (direct && plan_.reads && ring.size() > 0 && !device().kernels.is_cpu()) {
    drive_.register_buffer(ring.data(), ring.size(), SPW_MEMORY_DEVICE);
    reads_to_device_ = true;
  }
}

std::byte* WeightStore::at_home(TileId tile, Tier tier, size_t device) const {
  const WeightId id = id_of(tile);
  const Placement& placement = plan_.placements[tile];
  const bool there = placement.tier == tier && placement.device == device && holds(id, tier) &&
                     !slot(id, tier).read;
  return there ? slot(id, tier).parts[0] : nullptr;
}

bool WeightStore::settled(TileId tile) const {
  const Placement& placement = plan_.placements[tile];
  return placement.tier == Tier::storage ||
         at_home(tile, placement.tier, placement.device) != nullptr;
}

bool WeightStore::is_resident(TileId tile) const {
  return plan_.placements[tile].tier == Tier::device && settled(tile);
}

void WeightStore::drop_spare_ram() {
  finish_all(devices_);
  for (TileId tile = 0; tile < weights_.tiles.size(); ++tile) {
    if (is_resident(tile)) place_tile(tile, plan_.placements[tile]);
  }
  const auto empty = [&](SlotPool& pool) {
    const size_t slots = pool.size();
    for (const WeightId id : pool.owners()) {
      if (id != SlotPool::none) evict(id, Tier::ram);
    }
    pool.resize(0);
    pool.resize(slots);
  };
  if (!plan_.streams) empty(ram_ring_);
  if (!plan_.caches_experts()) std::ranges::for_each(ram_experts_, empty);
}

std::vector<Extent> WeightStore::extents(WeightId id) const {
  if (id >= experts()) return {weights_.tiles[tile_of(id)].extent};
  const ExpertLayer& layer = layer_of(id);
  return {layer.extent(id, 0), layer.extent(id, 1), layer.extent(id, 2)};
}

std::string WeightStore::label(WeightId id) const {
  if (drive_.timeline() == nullptr) return {};
  if (id >= experts()) return fmt::format("tile {}", tile_of(id));
  return fmt::format("expert {}.{}", layer_of(id).layer, id - layer_of(id).first);
}

// A tile that has no place of its own in RAM, where the plugin offers its whole file.
const std::byte* WeightStore::mapped(WeightId id) const {
  if (!in_ring(id, Tier::ram) || is_visitor(id)) return nullptr;
  const Extent& extent = weights_.tiles[tile_of(id)].extent;
  const auto* file = static_cast<const std::byte*>(drive_.shard(extent.shard).in_place);
  return file != nullptr ? file + extent.offset : nullptr;
}

bool WeightStore::skips_ram(WeightId id) const {
  return mapped(id) != nullptr || (reads_to_device_ && id >= experts() && device_of(id) == 0 &&
                                   plan_.placements[tile_of(id)].tier == Tier::storage);
}

bool WeightStore::is_held_up(WeightId id, Tier tier) const {
  if (tier == Tier::ram) {
    SlotPool& ring = pool(id, tier);
    return is_visitor(id) && ring.free_count() > 0 &&
           ring.next_to_take().is_busy_beside(*devices_[device_of(id_of(tile_of(id)))]);
  }
  return holds(id, Tier::ram) && slot(id, Tier::ram).ready() &&
         slot(id, Tier::ram).is_busy_beside(*devices_[device_of(id)]);
}

bool WeightStore::request(WeightId id, Tier tier, Priority priority) {
  if (holds(id, tier)) return true;
  SlotPool& to = pool(id, tier);
  if (to.free_count() == 0) return false;
  if (tier == Tier::device && !skips_ram(id) && !request(id, Tier::ram, priority)) return false;
  const uint32_t index = places_[tier].slots[id] = to.take(id);
  try {
    if (holds(id, other(tier))) {
      copy(id, tier, index, &slot(id, other(tier)), *devices_[device_of(id)]);
    } else if (tier == Tier::device && mapped(id) != nullptr) {
      copy(id, tier, index, nullptr, *devices_[device_of(id)]);
    } else if (is_visitor(id)) {
      const WeightId home = id_of(tile_of(id));
      copy(id, tier, index, &slot(home, Tier::device), *devices_[device_of(home)]);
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
  job.may_start = [device = slot.fenced, copied = slot.copied, used = slot.used] {
    return device == nullptr ||
           (device->link.copies().reached(copied) && device->link.uses().reached(used));
  };
  if (job.may_start()) job.may_start = nullptr;
  slot.read = drive_.submit(std::move(job));
}

void WeightStore::copy(WeightId id, Tier tier, uint32_t index, Slot* from, Device& device) {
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
    if (id >= experts() || tier != Tier::device) continue;
    moved_.experts[Road::link] += extent.bytes;
    if (device_of(id) > 0) moved_.secondary_experts[device_of(id)][Road::link] += extent.bytes;
  }
  ReadBuffer* const ram = from != nullptr ? &block_of(id) : nullptr;
  auto start = [&device, devices = devices_, &slot, from, ram, copies = std::move(copies),
                name = tier == Tier::ram && drive_.timeline() != nullptr ? label(id) + " down"
                                                                         : label(id)] {
    if (ram != nullptr) ram->pin_once(devices);
    slot.hand_to(device);
    if (from != nullptr) from->hand_to(device);
    slot.filled = slot.copied = device.link.copy(copies, slot.used, name);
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
    if (tier == Tier::ram) held.reached(held.filled, true);
  }
  if (tier == Tier::device)
    pool(ids[0], tier).device().link.copies().await_in(SPW_QUEUE_COMPUTE, filled);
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
  if (in_ring(id, tier) && holds(id, tier) && !slot(id, tier).failed()) {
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
      if (in_ring(id, tier) || held.failed()) {
        evict(id, tier);
      } else {
        held.read.reset();
      }
    }
  }
  drive_.wait_for_cancelled();
  try {
    finish_all(devices_);
  } catch (const Failure& failure) {
    debug("the device failed while weights were being copied: {}", failure.what());
  }
}

}  // namespace spillway
