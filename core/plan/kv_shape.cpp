#include "plan/kv_shape.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace spillway {

KvShape::KvShape(std::span<const StepNeeds> steps, int32_t cache_type) : type(cache_type) {
  for (const StepNeeds& step : steps) {
    for (const StepNeeds::State& state : step.states) {
      window = std::max(window, state.window);
      PageShape& page = pages[state.kind];
      step_of_layer[{step.layer, state.kind}] =
          state.borrows_from ? step_of_layer.at({*state.borrows_from, state.kind}) : page.steps;
      if (state.borrows_from) continue;
      if (page.steps > 0 && page.slot_bytes != state.slot_bytes) {
        refuse(
            "layer {} keeps a cache of another size than the layers like it, which is not "
            "supported.",
            step.layer);
      }
      const bool paged = state.kind != StateKind::recurrent;
      page = {page.steps + 1, paged ? SPW_PAGE_SLOTS : 1U, state.slot_bytes};
    }
  }
}

uint64_t KvShape::bytes(const PageCounts& counts) const {
  uint64_t total = 0;
  for (const StateKind kind : all_state_kinds) total += counts[kind] * pages[kind].bytes();
  return total;
}

PageCounts KvShape::sequence_pages(uint64_t length, uint64_t pass_tokens) const {
  PageCounts counts;
  if (has(StateKind::full)) counts[StateKind::full] = pages_for(length);
  if (has(StateKind::windowed)) {
    // A window straddles pages, and a checkpoint has a copy of its last one.
    const uint64_t held =
        pages_for(pass_tokens) + 1 + (1 + most_checkpoints) * (pages_for(window) + 1);
    counts[StateKind::windowed] = std::min(pages_for(length), held) + most_checkpoints;
  }
  if (has(StateKind::recurrent)) counts[StateKind::recurrent] = 2 + most_checkpoints;
  return counts;
}

}  // namespace spillway
