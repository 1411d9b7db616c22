// Attention over the paged KV cache, full, in a sliding window or over a selection.
#pragma once

#include "pass/steps/indexer.hpp"

namespace spillway {

inline StateKind state_kind(const Attention& attention) {
  return attention.window > 0 ? StateKind::windowed : StateKind::full;
}

inline StepNeeds needs_of(const Attention& attention, const Model& /*model*/, int32_t cache_type) {
  const uint64_t mean_size = (attention.head_size + attention.value_size()) / 2;
  return {
      {},
      {{Activation::attended, attention.heads * attention.value_size()}},
      {{state_kind(attention), spw_kv_slot_bytes(cache_type, attention.kv_heads, mean_size),
        attention.window, attention.borrows_from}},
      {.per_seen_token = 4.0 * attention.heads * mean_size,
       .most_seen = attention.window > 0 ? attention.window : most_selected(attention.selection)}};
}

inline void emit(const Attention& attention, Emitter& out) {
  const OperationWriter& w = out.writer;
  const uint64_t size = attention.head_size;
  const auto own_heads = [&](Activation which, uint64_t each) {
    return attention.borrows_from ? spw::absent : w.activation(which, attention.kv_heads * each);
  };
  note_selection(attention.selection, out);
  out.run(with_those_set(
      {SPW_ATTENTION,
       {w.activation(Activation::attended, attention.heads * attention.value_size()),
        w.activation(Activation::query, attention.heads * size * (attention.gated ? 2 : 1)),
        own_heads(Activation::key, size), own_heads(Activation::value, attention.value_size()),
        out.state(state_kind(attention), 0, w.footprint.kv().type, SPW_PAGE_SLOTS), w.positions(),
        w.segments(), w.tables(state_kind(attention)), w.vector(attention.frequencies),
        w.vector(attention.query_norm), w.vector(attention.key_norm), w.vector(attention.sinks),
        selected(w, attention.selection)},
       {number("head_size", attention.head_size), number("kv_heads", attention.kv_heads),
        number("scale", attention.scale), number("epsilon", attention.epsilon),
        number("rotary_halves", attention.rotary_halves),
        number("rotary_gain", attention.rotary_gain), number("window", attention.window),
        number("gated", attention.gated), number("slot_bound", w.shape.slot_bound)}},
      {number("value_size", attention.smaller_values),
       number("query_growth", attention.query_growth),
       number("growth_period", attention.growth_period),
       number("head_selections", attention.selection && attention.selection->lists > 1)}));
}

}  // namespace spillway
