#include "engine/kv_shape.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace spillway {

KvShape::KvShape(const Model& model, int32_t cache_type) : type(cache_type) {
  const auto add = [&](StateKind kind, uint32_t layer, uint64_t slots, uint64_t slot_bytes) {
    PageShape& page = pages[kind];
    if (page.steps > 0 && page.slot_bytes != slot_bytes) {
      refuse(
          "layer {} of {} keeps a cache of another size than the layers like it, which is not "
          "supported.",
          layer, model.name);
    }
    step_of_layer[layer] = page.steps;
    page = {page.steps + 1, slots, slot_bytes};
  };
  for (const Block& block : model.blocks) {
    for (const Step& step : block.steps) {
      if (const auto* net = std::get_if<DeltaNet>(&step)) {
        add(StateKind::recurrent, block.layer, 1, net->state_floats() * sizeof(float));
      }
      const auto* attention = std::get_if<Attention>(&step);
      if (attention == nullptr) continue;
      window = std::max<uint64_t>(window, attention->window);
      if (attention->borrows_from) {
        step_of_layer[block.layer] = step_of_layer.at(*attention->borrows_from);
      } else {
        add(state_kind(*attention), block.layer, SPW_PAGE_SLOTS,
            spw_kv_slot_bytes(type, attention->kv_heads, attention->head_size));
      }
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
