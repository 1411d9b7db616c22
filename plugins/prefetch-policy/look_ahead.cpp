// Keeps the experts that will be chosen again, and the link busy between one layer and the next.
#include <algorithm>
#include <span>

#include "strategies.hpp"

namespace prefetch {

namespace {

// By recency, a pass that fills much of the cache would evict each expert just before the
// next pass wants it. By popularity the cache keeps its hits, and suits the text after a prompt.
void weigh(const spw_routing& routing, spw_expert_advice& advice) {
  const std::span demand(routing.demand, routing.count);
  const size_t touched = demand.size() - std::ranges::count(demand, 0);
  if (2 * touched * routing.expert_count <= routing.device_slot_count * routing.count) return;
  std::ranges::copy(demand, advice.worth + routing.first);
}

}  // namespace

void look_ahead(const spw_routing& routing, spw_expert_advice& advice) {
  weigh(routing, advice);
  const auto fetch = [&](uint32_t id) { advice.fetch[advice.fetch_count++] = id; };
  if (routing.likely_count == 0 &&
      uint64_t{routing.tokens} * routing.chosen > uint64_t{2} * routing.count) {
    // So many tokens will want nearly all of the next layer.
    for (uint32_t i = 0; i < routing.next_count; ++i) fetch(routing.first + routing.count + i);
    advice.certain_count = advice.fetch_count;
    return;
  }
  for (const uint32_t id : std::span(routing.likely, routing.likely_count)) fetch(id);
  // What the host computes now should be in VRAM the next time.
  for (uint32_t i = 0; i < routing.count; ++i) {
    if (routing.demand[i] > 0) fetch(routing.first + i);
  }
}

}  // namespace prefetch
