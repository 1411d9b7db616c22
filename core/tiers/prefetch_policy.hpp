// spw.prefetch/1, with its advice made safe to follow.
#pragma once

#include <span>
#include <vector>

#include "host/plugin.hpp"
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
      : plugin_(plugin), table_(plugin.table<spw_prefetch>(SPW_PREFETCH_INTERFACE)) {}

  // As make_plan, with the policy's layout. `fetch` shows the policy the last plan made here.
  Plan plan(std::span<const Tile> tiles, const Budgets& budgets, const Demand& demand,
            const Roads& roads);
  // Both counts are at most `coming.size()`.
  spw_fetch_advice fetch(std::span<const TileId> coming, size_t read, size_t copied);

 private:
  void show(std::span<const Tile> tiles, const Plan& plan);

  Plugin plugin_;
  const spw_prefetch& table_;
  std::vector<spw_tile> tiles_;
  spw_prefetch_view view_{};
  bool warned_ = false;
};

}  // namespace spillway
