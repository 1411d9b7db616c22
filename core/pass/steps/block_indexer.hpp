// Chooses the blocks of slots that each KV head sees.
#pragma once

#include "pass/steps/indexer.hpp"

namespace spillway {

inline StepNeeds needs_of(const BlockIndexer& indexer, const Model& /*model*/,
                          int32_t /*cache_type*/) {
  return {{},
          {written(indexer.selection)},
          {{.slot_bytes = spw_cached_vector_bytes(indexer.head_size), .part = index_part}},
          {.per_seen_token = 2.0 * indexer.selection.lists * indexer.head_size}};
}

inline void emit(const BlockIndexer& indexer, Emitter& out) {
  const OperationWriter& w = out.writer;
  const uint64_t size = indexer.head_size;
  out.run(
      {SPW_INDEX_BLOCKS,
       {selection_rows(w, indexer.selection),
        w.activation(Activation::index_query, indexer.selection.lists * size),
        w.activation(Activation::index_key, size),
        out.state(StateKind::full, index_part, SPW_TYPE_KV_F16, SPW_PAGE_SLOTS), w.positions(),
        w.segments(), w.tables(StateKind::full), w.vector(indexer.frequencies),
        w.vector(indexer.query_norm), w.vector(indexer.key_norm)},
       {number("block", indexer.block), number("blocks", indexer.selection.budget / indexer.block),
        number("local", indexer.local), number("epsilon", indexer.epsilon),
        number("rotary_halves", indexer.rotary_halves), number("rotary_gain", indexer.rotary_gain),
        number("slot_bound", w.shape.slot_bound)}});
}

}  // namespace spillway
