// Multi-head latent attention (MLA), with queries that have absorbed the keys' matrix. The cache
// holds the latent, in 16 bits whatever its type: that is already a small part of the usual size.
#pragma once

#include "pass/steps/indexer.hpp"

namespace spillway {

inline StepNeeds needs_of(const LatentAttention& attention, const Model& /*model*/,
                          int32_t /*cache_type*/) {
  const uint64_t key_size = attention.latent_size + attention.rotary_size;
  return {{},
          {},
          {{.slot_bytes = spw_cached_vector_bytes(key_size)}},
          {.per_seen_token = 2.0 * attention.heads * (key_size + attention.latent_size),
           .most_seen = most_selected(attention.selection)}};
}

inline void emit(const LatentAttention& attention, Emitter& out) {
  using enum Activation;
  const OperationWriter& w = out.writer;
  const uint64_t heads = attention.heads;
  const spw_operand latents = w.activation(absorbed, heads * attention.latent_size);
  note_selection(attention.selection, out);
  out.run(
      {SPW_LATENT_ATTENTION,
       {latents, latents, w.activation(query, heads * attention.query_size),
        w.activation(latent, attention.latent_size + attention.rotary_size),
        out.state(StateKind::full, 0, SPW_TYPE_KV_F16, SPW_PAGE_SLOTS), w.positions(), w.segments(),
        w.tables(StateKind::full), w.vector(attention.frequencies), w.vector(attention.norm),
        selected(w, attention.selection)},
       {number("scale", attention.scale), number("epsilon", attention.epsilon),
        number("rotary_gain", attention.rotary_gain), number("slot_bound", w.shape.slot_bound)}});
}

}  // namespace spillway
