// Attention over the paged KV cache, full, in a sliding window or over a selection.
#pragma once

#include "pass/steps/indexer.hpp"

namespace spillway {

inline StateKind state_kind(const Attention& attention) {
  return attention.window > 0 ? StateKind::windowed : StateKind::full;
}

inline StepNeeds needs_of(const Attention& attention, const Model& /*model*/, int32_t cache_type) {
  const uint64_t width = uint64_t{attention.heads} * attention.head_size;
  return {
      {},
      {{Activation::attended, width}},
      {{state_kind(attention),
        spw_kv_slot_bytes(cache_type, attention.kv_heads, attention.head_size), attention.window,
        attention.borrows_from}},
      {.per_seen_token = 4.0 * width,
       .most_seen = attention.window > 0 ? attention.window : most_selected(attention.selection)}};
}

inline void emit(const Attention& attention, Emitter& out) {
  const OperationWriter& w = out.writer;
  const auto heads = [&](Activation which, uint64_t count) {
    return w.activation(which, count * attention.head_size);
  };
  const auto own_heads = [&](Activation which) {
    return attention.borrows_from ? spw::absent : heads(which, attention.kv_heads);
  };
  out.run(
      {SPW_ATTENTION,
       {heads(Activation::attended, attention.heads),
        heads(Activation::query, attention.gated ? 2 * attention.heads : attention.heads),
        own_heads(Activation::key), own_heads(Activation::value),
        out.state(state_kind(attention), 0, w.footprint.kv().type, SPW_PAGE_SLOTS), w.positions(),
        w.segments(), w.tables(state_kind(attention)), w.vector(attention.frequencies),
        w.vector(attention.query_norm), w.vector(attention.key_norm), w.vector(attention.sinks),
        selected(w, attention.selection)},
       {number("head_size", attention.head_size), number("kv_heads", attention.kv_heads),
        number("scale", attention.scale), number("epsilon", attention.epsilon),
        number("rotary_halves", attention.rotary_halves),
        number("rotary_gain", attention.rotary_gain), number("window", attention.window),
        number("gated", attention.gated), number("slot_bound", w.shape.slot_bound)}});
}

}  // namespace spillway
