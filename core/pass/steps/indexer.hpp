// Chooses the slots that sparse attention sees, by small keys of its own.
#pragma once

#include "pass/operation_writer.hpp"
#include "spillway/sparse_operations.h"

namespace spillway {

inline constexpr uint32_t index_part = 1;  // beside the layer's attention

inline uint64_t most_selected(const std::optional<Selection>& selection) {
  return selection ? selection->width() : UINT64_MAX;
}

inline std::pair<Activation, uint64_t> written(const Selection& selection) {
  return {selection.in, selection.lists * selection.width()};
}

inline spw_operand selection_rows(const OperationWriter& w, const Selection& selection) {
  spw_operand rows = w.activation(selection.in, written(selection).second);
  rows.type = SPW_TYPE_I32;
  return rows;
}

// Within the budget every slot is chosen, and attention is faster without the list.
inline spw_operand selected(const OperationWriter& w, const std::optional<Selection>& selection) {
  const bool sparse = selection && w.shape.slot_bound > selection->budget;
  return sparse ? selection_rows(w, *selection) : spw::absent;
}

inline void note_selection(const std::optional<Selection>& selection, Emitter& out) {
  if (selection) out.next_reads_only(*selection, selected(out.writer, selection), 1);
}

inline StepNeeds needs_of(const Indexer& indexer, const Model& /*model*/, int32_t /*cache_type*/) {
  const uint32_t pool = indexer.selection.pool;
  return {{},
          {written(indexer.selection)},
          {{.slot_bytes = spw_index_slot_bytes(indexer.head_size, pool, indexer.pool_bias ? 1 : 0),
            .part = index_part}},
          {.per_seen_token = 2.0 * indexer.heads * indexer.head_size / pool}};
}

inline void emit(const Indexer& indexer, Emitter& out) {
  using enum Activation;
  const OperationWriter& w = out.writer;
  const uint64_t size = indexer.head_size;
  out.run({SPW_INDEX,
           {selection_rows(w, indexer.selection), w.activation(index_query, indexer.heads * size),
            w.activation(index_key, size),
            indexer.weighted ? w.activation(index_weights, indexer.heads) : spw::absent,
            out.state(StateKind::full, index_part, SPW_TYPE_KV_F16, SPW_PAGE_SLOTS), w.positions(),
            w.segments(), w.tables(StateKind::full), w.vector(indexer.frequencies),
            w.vector(indexer.query_norm), w.vector(indexer.pool_norm), w.vector(indexer.key_factor),
            w.vector(indexer.key_bias),
            indexer.pool_bias ? w.activation(index_gates, size) : spw::absent,
            w.vector(indexer.pool_bias, indexer.selection.pool)},
           {number("pool", indexer.selection.pool), number("budget", indexer.selection.budget),
            number("epsilon", indexer.epsilon), number("rotary_halves", indexer.rotary_halves),
            number("rotary_gain", indexer.rotary_gain), number("slot_bound", w.shape.slot_bound)}});
}

}  // namespace spillway
