// Whole layers: the first ones stay in VRAM, the next in RAM. While one layer computes, the next
// crosses the link and the one after it is read.
#include <algorithm>
#include <map>
#include <numeric>
#include <span>

#include "spillway/plugin.hpp"
#include "strategies.hpp"

namespace prefetch {

namespace {

void lay_out_whole_layers(const spw_prefetch_view& view, spw_layout_advice& advice) {
  const std::span tiles(view.tiles, view.tile_count);
  const uint32_t output_layer = tiles.back().layer;
  // Each tile takes a slot for the largest, whose read is widened to whole pages.
  const uint64_t slot =
      spw::round_up(std::ranges::max(tiles, {}, &spw_tile::bytes).bytes, 4096) + 4096;
  std::map<uint32_t, uint64_t> layer_bytes;
  for (const spw_tile& tile : tiles) {
    if (tile.layer != output_layer) layer_bytes[tile.layer] += slot;
  }
  uint64_t largest = 0;
  for (const auto& entry : layer_bytes) largest = std::max(largest, entry.second);
  advice.device_ring = advice.host_ring = 2 * largest;

  const std::span order(advice.keep_order, view.tile_count);
  std::iota(order.begin(), order.end(), 0);
  std::stable_partition(order.begin(), order.end(), [&](uint32_t id) {
    return tiles[id].layer == output_layer && tiles[id].role != SPW_ROLE_LOOKUP;
  });
}

// How many of the coming tiles belong to the first `layers` layers among them.
size_t tiles_in_layers(const spw_prefetch_view& view, const spw_queues& queues, int layers) {
  for (size_t i = 1; i < queues.coming_count; ++i) {
    const bool next = view.tiles[queues.coming[i]].layer != view.tiles[queues.coming[i - 1]].layer;
    if (next && --layers == 0) return i;
  }
  return queues.coming_count;
}

}  // namespace

const Strategy double_buffer{
    "double-buffer", lay_out_whole_layers,
    [](const spw_prefetch_view& view, const spw_queues& queues, spw_fetch_advice& advice) {
      advice.copy = tiles_in_layers(view, queues, 2);
      advice.read = tiles_in_layers(view, queues, 3);
    }};

}  // namespace prefetch
