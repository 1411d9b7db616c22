// Attention over a window and over entries, each of which a pool of tokens is compressed into.
// Only the entries are kept for good, in 16 bits whatever the cache's type.
#pragma once

#include <cmath>

#include "pass/steps/indexer.hpp"
#include "spillway/compressed_operations.h"

namespace spillway {

// Of both kinds of state. Part 0 is the window's keys.
inline uint32_t compressed_part(bool for_index) { return for_index ? 2 : 1; }

inline spw_operand compressed_state(const Emitter& out, StateKind kind, uint32_t part) {
  return out.state(kind, part, SPW_TYPE_KV_F16, SPW_PAGE_SLOTS);
}

inline StepNeeds needs_of(const Compressor& compressor, const Model& /*model*/,
                          int32_t /*cache_type*/) {
  const uint32_t part = compressed_part(compressor.for_index);
  StepNeeds::Writes writes;
  if (compressor.out) writes.emplace_back(*compressor.out, compressor.size);
  return {{},
          writes,
          {{.kind = StateKind::windowed,
            .slot_bytes = 2 * spw_cached_vector_bytes(compressor.width()),
            .window = compressor.width() / compressor.size * compressor.pool,
            .part = part},
           {.slot_bytes = spw_entry_slot_bytes(compressor.size, compressor.pool),
            .part = part,
            .chains_only = true}},
          {.per_token = 8.0 * compressor.width()}};
}

inline void emit(const Compressor& compressor, Emitter& out) {
  using enum Activation;
  const OperationWriter& w = out.writer;
  const uint32_t part = compressed_part(compressor.for_index);
  const Activation values = compressor.for_index ? index_key : pool_values;
  const Activation gates = compressor.for_index ? index_gates : pool_gates;
  out.next_reads_no_pages();
  out.run({SPW_COMPRESS,
           {w.activation(values, compressor.width()),
            w.activation(compressor.gated ? gates : values, compressor.width()),
            compressed_state(out, StateKind::windowed, part), w.positions(), w.segments(),
            w.tables(StateKind::windowed), compressed_state(out, StateKind::full, part),
            w.tables(StateKind::full), w.vector(compressor.frequencies),
            w.vector(compressor.bias, compressor.pool), w.vector(compressor.norm),
            compressor.out ? w.activation(*compressor.out, compressor.size) : spw::absent},
           {number("pool", compressor.pool), number("epsilon", compressor.epsilon)}});
}

inline void borrow_entries(StepNeeds& needs, std::optional<uint32_t> lender, bool for_index,
                           uint64_t size, uint64_t pool) {
  if (!lender) return;
  needs.states.push_back({.slot_bytes = spw_entry_slot_bytes(size, pool),
                          .borrows_from = lender,
                          .part = compressed_part(for_index)});
}

inline StepNeeds needs_of(const EntryIndexer& indexer, const Model& /*model*/,
                          int32_t /*cache_type*/) {
  StepNeeds needs{{},
                  {written(indexer.selection)},
                  {},
                  {.per_seen_token = 2.0 * indexer.heads * indexer.head_size / indexer.pool}};
  if (indexer.candidates)
    needs.writes.emplace_back(Activation::candidates, indexer.candidates->count);
  borrow_entries(needs, indexer.keys_from, true, indexer.head_size, indexer.pool);
  return needs;
}

// Within the budget every entry is chosen, and none need be scored.
inline bool chooses_entries(const OperationWriter& w, const Selection& selection, uint32_t pool) {
  return w.shape.slot_bound / pool > selection.budget;
}

inline void emit(const EntryIndexer& indexer, Emitter& out) {
  const OperationWriter& w = out.writer;
  if (!chooses_entries(w, indexer.selection, indexer.pool)) return;
  spw::Operation operation{
      SPW_INDEX_ENTRIES,
      {selection_rows(w, indexer.selection),
       w.activation(Activation::index_query, uint64_t{indexer.heads} * indexer.head_size),
       w.activation(Activation::index_weights, indexer.heads),
       compressed_state(out, StateKind::full, compressed_part(true)), w.positions(), w.segments(),
       w.tables(StateKind::full), w.vector(indexer.frequencies)},
      {number("pool", indexer.pool), number("slot_bound", w.shape.slot_bound)}};
  if (const auto& blocks = indexer.candidates) {
    operation.operands.push_back(w.activation(Activation::candidates, blocks->count));
    operation.operands.back().type = SPW_TYPE_I32;
    operation.attributes.push_back(number("block", blocks->size));
    operation.attributes.push_back(number("picks", blocks->layer == indexer.selection.layer));
  }
  out.run(std::move(operation));
}

inline StepNeeds needs_of(const CompressedAttention& attention, const Model& /*model*/,
                          int32_t /*cache_type*/) {
  const uint64_t width = uint64_t{attention.heads} * attention.head_size;
  StepNeeds needs{{},
                  {{Activation::attended, width}},
                  {{.kind = StateKind::windowed,
                    .slot_bytes = spw_cached_vector_bytes(attention.head_size),
                    .window = attention.window,
                    .chains_only = true}},
                  {.per_token = 4.0 * width * attention.window,
                   .per_seen_token = attention.pool > 0 ? 4.0 * width / attention.pool : 0,
                   .most_seen = attention.selection ? attention.selection->width() * attention.pool
                                                    : UINT64_MAX}};
  borrow_entries(needs, attention.entries_from, false, attention.head_size, attention.pool);
  return needs;
}

inline void emit(const CompressedAttention& attention, Emitter& out) {
  using enum Activation;
  const OperationWriter& w = out.writer;
  const uint64_t width = uint64_t{attention.heads} * attention.head_size;
  const bool far = attention.pool > 0;
  const bool sparse =
      attention.selection && chooses_entries(w, *attention.selection, attention.pool);
  const spw_operand chosen = sparse ? selection_rows(w, *attention.selection) : spw::absent;
  if (sparse) out.next_reads_only(*attention.selection, chosen, attention.pool);
  out.run(
      {SPW_COMPRESSED_ATTENTION,
       {w.activation(attended, width), w.activation(query, width),
        w.activation(latent, attention.head_size), compressed_state(out, StateKind::windowed, 0),
        w.positions(), w.segments(), w.tables(StateKind::windowed),
        far ? compressed_state(out, StateKind::full, compressed_part(false)) : spw::absent,
        far ? w.tables(StateKind::full) : spw::absent, w.vector(attention.frequencies),
        w.vector(attention.norm), w.vector(attention.sinks), chosen},
       {number("window", attention.window), number("pool", attention.pool),
        number("scale", 1 / std::sqrt(attention.head_size)), number("epsilon", attention.epsilon),
        number("raw_queries", attention.raw_queries), number("slot_bound", w.shape.slot_bound)}});
}

}  // namespace spillway
