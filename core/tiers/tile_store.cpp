#include "tiers/tile_store.hpp"

#include <algorithm>
#include <cstring>

namespace spillway {

namespace {

uint64_t whole_device_footprint(const std::vector<Tile>& tiles) {
  uint64_t bytes = device_alignment;
  for (const Tile& tile : tiles) bytes += device_footprint(tile);
  return bytes;
}

}  // namespace

TileStore::TileStore(std::vector<Tile> tiles, KernelSet& device, Storage& storage, PageSource pages,
                     uint64_t most_ring_bytes)
    : tiles_(std::move(tiles)),
      device_(device),
      storage_(storage),
      page_source_(std::move(pages)),
      weights_(device, whole_device_footprint(tiles_)),
      ring_(device, most_ring_bytes + 2 * page_bytes),
      homes_(tiles_.size()) {
  plan_.placements.resize(tiles_.size());
}

void TileStore::replace_plan(Plan plan) {
  for (size_t id = 0; id < tiles_.size(); ++id) {
    const Placement& next = plan.placements[id];
    Home& home = homes_[id];
    if (next.tier == Tier::storage) home.clear();
    home.settled = next.tier == Tier::device ? home.settled && next == plan_.placements[id]
                                             : next.tier == Tier::storage || home.filled;
  }
  if (plan.host_ring != plan_.host_ring) host_ring_.clear();
  plan_ = std::move(plan);

  // Shrink first: the two regions trade the same memory.
  ring_registration_.reset();
  weights_.resize(std::min(weights_.size(), plan_.device_region));
  ring_.resize(
      plan_.device_ring > 0 ? spw::round_up(plan_.device_ring + device_alignment, page_bytes) : 0);
  weights_.resize(plan_.device_region);

  // A widened read would put the tile at an address that kernels cannot use.
  const bool direct = std::ranges::all_of(tiles_, [&](const Tile& tile) {
    const spw_shard& shard = storage_.shard(tile.extent.shard);
    return (shard.flags & SPW_SHARD_READS_TO_DEVICE) != 0 && shard.alignment == 1;
  });
  if (direct && plan_.weights[Tier::storage] > 0 && !device_.is_host()) {
    ring_registration_.emplace(storage_, ring_.data(), ring_.size(), SPW_MEMORY_DEVICE);
  }
}

std::byte* TileStore::on_device(TileId id) const {
  return tier(id) == Tier::device && settled(id) ? device_home(id) : nullptr;
}

const std::byte* TileStore::on_host(TileId id) const {
  return tier(id) == Tier::host && settled(id) ? in_ram(id) : nullptr;
}

std::byte* TileStore::device_home(TileId id) const {
  return weights_.data() + plan_.placements[id].device_offset;
}

std::byte* TileStore::host_ring() {
  if (!host_ring_.filled) {
    Pages& pages = host_ring_.pages.emplace(plan_.host_ring, page_source_);
    // Pinning is many times faster once the pages exist.
    if (!device_.is_host()) std::memset(pages.data(), 0, pages.size());
    host_ring_.registration.emplace(storage_, pages.data(), pages.size());
    pin_or_warn(pages, device_);
    host_ring_.filled = true;
  }
  return host_ring_.pages->data();
}

const std::byte* TileStore::in_ram(TileId id) const {
  const Extent& extent = tiles_[id].extent;
  if (homes_[id].filled) {
    return homes_[id].pages->data() + (extent.offset - storage_.aligned(extent).offset);
  }
  const auto* in_place = static_cast<const std::byte*>(storage_.shard(extent.shard).in_place);
  return in_place != nullptr && tier(id) != Tier::host ? in_place + extent.offset : nullptr;
}

std::byte* TileStore::begin_host_load(TileId id) {
  Home& home = homes_[id];
  const Pages& pages = home.pages.emplace(storage_.aligned(tiles_[id].extent).bytes, page_source_);
  home.registration.emplace(storage_, pages.data(), pages.size());
  return pages.data();
}

void TileStore::end_host_load(TileId id) {
  Home& home = homes_[id];
  home.registration.reset();
  pin_or_warn(*home.pages, device_);
  home.filled = true;
}

void TileStore::drop_spare_copies() {
  for (TileId id = 0; id < tiles_.size(); ++id) {
    if (on_device(id) != nullptr) homes_[id].clear();
  }
}

void TileStore::end_streaming() {
  for (Home& home : homes_) {
    if (!home.filled) home.clear();
  }
  if (plan_.device_ring == 0 && std::ranges::all_of(homes_, &Home::settled)) host_ring_.clear();
}

}  // namespace spillway
