// spw.prefetch/1 and spw.experts/1, with their advice made safe to follow.
#pragma once

#include <span>
#include <vector>

#include "plugin/plugin.hpp"
#include "spillway/experts.h"
#include "spillway/prefetch.h"
#include "tiers/roads.hpp"

namespace spillway {

struct Demand {
  uint64_t bytes = 0;  // device memory for all but tiles and the ring
  uint64_t kv_bytes = 0;
  uint64_t kv_bytes_per_token = 0;
};

class PrefetchPolicy {
 public:
  explicit PrefetchPolicy(const Plugin& plugin)
      : plugin_(plugin),
        table_(plugin.table<spw_prefetch>(SPW_PREFETCH_INTERFACE)),
        experts_(plugin.offers(SPW_EXPERTS_INTERFACE)
                     ? &plugin.table<spw_experts>(SPW_EXPERTS_INTERFACE)
                     : nullptr) {}

  // As make_plan, with the policy's layout. `fetch` shows the policy the last plan made here.
  Plan plan(const Weights& weights, const Budgets& budgets, const Demand& demand,
            const Roads& roads);
  // Both counts are at most `coming.size()`.
  spw_fetch_advice fetch(std::span<const TileId> coming, size_t read, size_t copied);
  // The caller checks this advice.
  void advise_experts(const spw_routing& routing, spw_expert_advice& advice) {
    if (experts_ != nullptr) experts_->advise(plugin_.self(), &routing, &advice);
  }

 private:
  void show(std::span<const Tile> tiles, const Plan& plan);

  Plugin plugin_;
  const spw_prefetch& table_;
  const spw_experts* experts_;
  std::vector<spw_tile> tiles_;
  spw_prefetch_view view_{};
  bool warned_ = false;
};

}  // namespace spillway
