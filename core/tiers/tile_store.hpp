#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "plugin/kernel_set.hpp"
#include "plugin/storage.hpp"
#include "tiers/planner.hpp"

namespace spillway {

// The memory of the tiers and the rings, and which tiles have reached their planned place. A tile
// gets there by being streamed once, so loading is nothing but the first pass.
class TileStore {
 public:
  TileStore(std::vector<Tile> tiles, KernelSet& device, Storage& storage, PageSource pages,
            uint64_t most_ring_bytes);

  const std::vector<Tile>& tiles() const { return tiles_; }
  const Plan& plan() const { return plan_; }
  Tier tier(TileId id) const { return plan_.placements[id].tier; }
  KernelSet& device() const { return device_; }
  Storage& storage() const { return storage_; }

  // Only while nothing streams. Tiles that move are forgotten, unless they go from RAM to VRAM.
  void replace_plan(Plan plan);

  bool settled(TileId id) const { return homes_[id].settled; }
  // Where a settled tile of that tier is, and otherwise null.
  std::byte* on_device(TileId id) const;
  const std::byte* on_host(TileId id) const;

  // The rest is for the stream.
  std::byte* device_home(TileId id) const;
  std::byte* device_ring() const { return ring_.data(); }
  // Whether reads of the storage tier go straight into the device ring.
  bool reads_to_device() const { return ring_registration_.has_value(); }
  std::byte* host_ring();
  // The tile's bytes, if they can be had without a read.
  const std::byte* in_ram(TileId id) const;

  // Returns where to read `storage().aligned(extent)` to, for a tile of the host tier.
  std::byte* begin_host_load(TileId id);
  void end_host_load(TileId id);
  void settle(TileId id) { homes_[id].settled = true; }
  // Frees the RAM of tiles that have settled in VRAM. Their copies must have finished.
  void drop_spare_copies();
  // Frees what unfinished reads had taken, and the host ring unless reads remain to be made.
  void end_streaming();

 private:
  struct Home {
    bool settled = false;
    bool filled = false;
    std::optional<Pages> pages;
    std::optional<StorageRegistration> registration;

    void clear() {
      registration.reset();
      pages.reset();
      filled = false;
    }
  };

  std::vector<Tile> tiles_;
  KernelSet& device_;
  Storage& storage_;
  PageSource page_source_;
  Plan plan_;
  Region weights_;
  Region ring_;
  std::optional<StorageRegistration> ring_registration_;
  Home host_ring_;
  std::vector<Home> homes_;
};

}  // namespace spillway
