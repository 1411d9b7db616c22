// spw.prefetch/1 and spw.experts/1, with their advice made safe to follow.
#pragma once

#include <span>
#include <vector>

#include "plan/footprint.hpp"
#include "spillway/experts.h"
#include "spillway/prefetch.h"

namespace spillway {

class PrefetchPolicy {
 public:
  // The plugin offers either interface, or both.
  explicit PrefetchPolicy(const Plugin& plugin) : plugin_(plugin) {
    if (plugin.offers(SPW_EXPERTS_INTERFACE)) {
      experts_ = &plugin.table<spw_experts>(SPW_EXPERTS_INTERFACE);
    }
    if (plugin.offers(SPW_PREFETCH_INTERFACE) || experts_ == nullptr) {
      table_ = &plugin.table<spw_prefetch>(SPW_PREFETCH_INTERFACE);
    }
  }

  // As make_plan, with the policy's layout. `fetch` shows the policy the last plan made here.
  Plan plan(const Weights& weights, const Budgets& budgets, const Demand& demand,
            const Bandwidths& rates);
  // Both counts are at most `coming.size()`.
  spw_fetch_advice fetch(std::span<const TileId> coming, size_t read, size_t copied);
  // The caller checks this advice.
  void advise_experts(const spw_routing& routing, spw_expert_advice& advice) {
    if (experts_ != nullptr) experts_->advise(plugin_.self(), &routing, &advice);
  }

 private:
  void show(std::span<const Tile> tiles, const Plan& plan);

  Plugin plugin_;
  const spw_prefetch* table_ = nullptr;
  const spw_experts* experts_ = nullptr;
  std::vector<spw_tile> tiles_;
  spw_prefetch_view view_{};
  bool warned_ = false;
};

}  // namespace spillway
