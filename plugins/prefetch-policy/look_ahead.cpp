// Keeps the link busy between one layer's experts and the next's.
#include "strategies.hpp"

namespace prefetch {

void look_ahead(const spw_routing& routing, spw_expert_advice& advice) {
  const auto fetch = [&](uint32_t id) { advice.fetch[advice.fetch_count++] = id; };
  const bool wants_nearly_all =
      uint64_t{routing.tokens} * routing.chosen > uint64_t{2} * routing.count;
  if (!wants_nearly_all) {
    for (size_t i = 0; i < routing.likely_count; ++i) fetch(routing.likely[i]);
    // What the host computes now should be in VRAM the next time.
    for (uint32_t i = 0; i < routing.count; ++i) {
      if (routing.demand[i] > 0) fetch(routing.first + i);
    }
    return;
  }
  // By recency, such a pass would evict each expert just before the next pass wants it. By
  // popularity the cache stays full of hits, and suits the text that follows the prompt.
  for (uint32_t i = 0; i < routing.count; ++i) advice.worth[routing.first + i] = routing.demand[i];
  if (routing.likely_count > 0) {
    for (size_t i = 0; i < routing.likely_count; ++i) fetch(routing.likely[i]);
    return;
  }
  for (uint32_t i = 0; i < routing.next_count; ++i) fetch(routing.first + routing.count + i);
  advice.certain_count = advice.fetch_count;
}

}  // namespace prefetch
