#include "weights/prefetch_policy.hpp"

#include <algorithm>
#include <utility>

#include "base/log.hpp"

namespace spillway {

namespace {

bool names_each_once(std::span<const TileId> order) {
  std::vector<bool> seen(order.size());
  for (const TileId id : order) {
    if (id >= seen.size() || seen[id]) return false;
    seen[id] = true;
  }
  return true;
}

}  // namespace

Plan PrefetchPolicy::plan(const Weights& weights, const Budgets& budgets, const Demand& demand,
                          const Bandwidths& rates) {
  const auto tiles = weights.tiles;
  Plan plan = make_plan(weights, budgets, demand.bytes);
  if (table_ == nullptr) return plan;
  view_ = {.size = sizeof view_,
           .device_bandwidth = rates.device,
           .link_bandwidth = std::max(rates.link, rates.all_links),
           .host_bandwidth = rates.cpu,
           .drive_bandwidth = rates.drive,
           .device_bytes = budgets.device_bytes - demand.bytes,
           .host_bytes = budgets.ram_bytes,
           .kv_bytes = demand.kv_bytes,
           .kv_bytes_per_token = demand.kv_bytes_per_token};
  show(tiles, plan);

  std::vector<TileId> order = residency_order(tiles);
  spw_layout_advice advice{sizeof advice, plan.main().ring, plan.ram_ring, order.data()};
  try {
    plugin_.call(table_->lay_out, &view_, &advice);
    if (!names_each_once(order)) fail("its keep_order does not name each tile once");
  } catch (const Failure& failure) {
    if (!std::exchange(warned_, true)) {
      warn("ignoring the layout that {} advises: {}", plugin_.name(), failure.what());
    }
    return plan;
  }
  plan = make_plan(weights, budgets, demand.bytes,
                   {advice.device_ring, advice.host_ring, std::move(order)});
  show(tiles, plan);
  return plan;
}

spw_fetch_advice PrefetchPolicy::fetch(std::span<const TileId> coming, size_t read, size_t copied) {
  const spw_queues queues{sizeof queues, coming.data(), coming.size(), read, copied};
  spw_fetch_advice advice{sizeof advice, coming.size(), coming.size()};
  if (table_ != nullptr) table_->fetch(plugin_.self(), &view_, &queues, &advice);
  advice.read = std::min(advice.read, coming.size());
  advice.copy = std::min(advice.copy, coming.size());
  return advice;
}

void PrefetchPolicy::show(std::span<const Tile> tiles, const Plan& plan) {
  tiles_.clear();
  for (size_t id = 0; id < tiles.size(); ++id) {
    const Tile& tile = tiles[id];
    tiles_.push_back({tile.extent.bytes, tile.layer, tile.step, static_cast<int32_t>(tile.role),
                      static_cast<int32_t>(plan.placements[id].tier)});
  }
  view_.tiles = tiles_.data();
  view_.tile_count = tiles_.size();
}

}  // namespace spillway
