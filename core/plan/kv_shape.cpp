#include "plan/kv_shape.hpp"

#include <algorithm>

namespace spillway {

uint64_t PageShape::part_bytes(uint64_t offset) const {
  return slots * std::prev(std::ranges::upper_bound(runs, offset, {}, &Run::offset))->slot_bytes;
}

KvShape::KvShape(std::span<const StepNeeds> steps, int32_t cache_type) : type(cache_type) {
  // By their size, so that a slot moves in few copies.
  std::multimap<uint64_t, std::pair<uint32_t, StepNeeds::State>> states;
  for (const StepNeeds& step : steps) {
    for (const StepNeeds::State& state : step.states)
      states.insert({state.slot_bytes, {step.layer, state}});
  }
  for (const auto& [slot_bytes, kept] : states) {
    const auto& [layer, state] = kept;
    window = std::max(window, state.window);
    chains_only = chains_only || state.chains_only || state.kind == StateKind::recurrent;
    PageShape& page = pages[state.kind];
    offsets[{layer, state.kind, state.part}] =
        state.borrows_from ? offsets.at({*state.borrows_from, state.kind, state.part})
                           : page.bytes();
    if (state.borrows_from) continue;
    page.slots = state.kind == StateKind::recurrent ? 1 : SPW_PAGE_SLOTS;
    if (page.runs.empty() || page.runs.back().slot_bytes != slot_bytes) {
      page.runs.push_back({page.bytes(), 0, slot_bytes});
    }
    ++page.runs.back().parts;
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
