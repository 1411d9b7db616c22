#pragma once

#include "base/tiers.hpp"
#include "memory/drive_queue.hpp"

namespace spillway {

// What a tile is for, in the order in which tiles keep their place in VRAM.
enum class TileRole {
  ordinary,
  // The widest projections of a layer. One small input feeds them all and their outputs are
  // disjoint, so the CPU can take a share of them for a single round trip.
  shareable,
  // Embedding rows, of which a pass needs only a few.
  lookup
};

// A run of rows of one tensor. A model's tiles are listed in order of use.
struct Tile {
  Extent extent;
  uint64_t weights = 0;  // how many
  uint32_t layer = 0;
  uint32_t step = 0;  // tiles of one step share an input
  TileRole role = TileRole::ordinary;
  // Of one token's activations: what its step reads, and what it writes.
  uint64_t input_bytes = 0;
  uint64_t output_bytes = 0;
  bool in_gated_unit = false;  // of a dense feed-forward network: its gate, up or down
};

using TileId = uint32_t;

// Kernels want tiles at multiples of this, and may read as much past the last one.
inline constexpr uint64_t device_alignment = 256;

inline uint64_t device_footprint(const Tile& tile) {
  return spw::round_up(tile.extent.bytes, device_alignment);
}

}  // namespace spillway
