// Earliest deadline first. A tile's deadline is the moment at which a pass reaches it, so tiles are
// fetched in order of use and as early as there is room. What is left to choose is the room: just
// enough that the slowest road never waits. The planner's order is kept, which evicts evenly from
// all layers as the KV cache grows.
#include <algorithm>
#include <span>

#include "spillway/plugin.hpp"
#include "strategies.hpp"

namespace prefetch {

namespace {

// One tile is being used and one is arriving; the third absorbs the jitter of threads.
constexpr uint64_t working_tiles = 3;
// A drive needs a deep queue, and RAM is cheap.
constexpr uint64_t fewest_host_tiles = 8;
// Launches, norms and the like.
constexpr double step_seconds = 30e-6;

double seconds_for(double bytes, double bandwidth) { return bandwidth > 0 ? bytes / bandwidth : 0; }

// The most bytes that a road must deliver ahead of their use, if it is never to pause. It runs on
// while the pass computes, and the pass takes a step's tiles all at once.
double backlog(const spw_prefetch_view& view, double bandwidth, bool drive_only) {
  const std::span tiles(view.tiles, view.tile_count);
  const double host_share = view.host_bandwidth / (view.host_bandwidth + view.link_bandwidth);
  const double attention_seconds = seconds_for(
      static_cast<double>(view.kv_bytes) / std::max(tiles.back().layer, 1U), view.device_bandwidth);
  double ahead = 0;
  double most = 0;
  double seconds = 0;
  double taken = 0;
  for (size_t id = 0; id < tiles.size(); ++id) {
    const spw_tile& tile = tiles[id];
    if (tile.role == SPW_ROLE_LOOKUP) break;
    const auto bytes = static_cast<double>(tile.bytes);
    const double in_place = tile.tier == SPW_TIER_HOST ? host_share * bytes : 0;
    seconds += seconds_for(bytes - in_place, view.device_bandwidth) +
               seconds_for(in_place, view.host_bandwidth);
    if (drive_only ? tile.tier == SPW_TIER_STORAGE : tile.tier != SPW_TIER_DEVICE) {
      taken += bytes - in_place;
    }
    const bool last = id + 1 == tiles.size();
    if (!last && tiles[id + 1].step == tile.step) continue;
    if (!last && tiles[id + 1].layer != tile.layer) seconds += attention_seconds;
    ahead += (seconds + step_seconds) * bandwidth;
    // Past one step's appetite, a road that runs further ahead is simply not the slowest.
    if (taken > 0) most = std::max(most, std::min(ahead, 2 * taken));
    ahead = std::max(ahead - taken, 0.0);
    seconds = taken = 0;
  }
  return most;
}

void size_rings(const spw_prefetch_view& view, spw_layout_advice& advice) {
  if (view.link_bandwidth <= 0) return;
  const std::span tiles(view.tiles, view.tile_count);
  const uint64_t slot =
      spw::round_up(std::ranges::max(tiles, {}, &spw_tile::bytes).bytes, 4096) + 4096;
  const auto ring = [&](double bytes, uint64_t fewest_tiles, uint64_t room) {
    const uint64_t count = spw::divide_up(static_cast<uint64_t>(bytes), slot) + working_tiles;
    return std::min(std::max(count, fewest_tiles), room / 4 / slot) * slot;
  };
  advice.device_ring = ring(backlog(view, view.link_bandwidth, false), 0, view.device_bytes);
  // Most runs never read after loading, and resizing this ring means pinning it again.
  if (view.drive_bandwidth > 0) {
    advice.host_ring =
        ring(backlog(view, view.drive_bandwidth, true), fewest_host_tiles, view.host_bytes);
  }
}

}  // namespace

const Strategy deadline{"deadline", size_rings,
                        [](const spw_prefetch_view&, const spw_queues&, spw_fetch_advice&) {}};

}  // namespace prefetch
