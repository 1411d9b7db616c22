#include "indexers.hpp"

#include "attention.hpp"
#include "spillway/compressed_operations.h"

namespace spw::cuda {
namespace {

Rotary rotary_of(const Fields& fields, size_t frequencies) {
  return {fields.vector(frequencies), fields.columns(frequencies), fields.real_or("rotary_gain", 1),
          fields.whole("rotary_halves") != 0};
}

}  // namespace

IndexJob index_job(const Fields& fields) {
  const int size = fields.columns(SPW_INDEX_KEY);
  const int pool = fields.whole("pool");
  return {
      .kind = IndexKind::pools,
      .out = fields[SPW_INDEX_OUT],
      .query = fields[SPW_INDEX_QUERY],
      .key = fields[SPW_INDEX_KEY],
      .weights = fields[SPW_INDEX_WEIGHTS],
      .gates = fields[SPW_INDEX_GATES],
      .pages = fields[SPW_INDEX_CACHE],
      .positions = fields[SPW_INDEX_POSITIONS],
      .segments = fields[SPW_INDEX_SEGMENTS],
      .tables = fields.list(SPW_INDEX_TABLES),
      .query_norm = fields.vector(SPW_INDEX_QUERY_NORM),
      .pool_norm = fields.vector(SPW_INDEX_POOL_NORM),
      .key_factor = fields.vector(SPW_INDEX_KEY_FACTOR),
      .key_bias = fields.vector(SPW_INDEX_KEY_BIAS),
      .pool_bias = fields.vector(SPW_INDEX_POOL_BIAS),
      .rotary = rotary_of(fields, SPW_INDEX_FREQUENCIES),
      .tokens = fields.rows(SPW_INDEX_OUT),
      .segment_count = fields.rows(SPW_INDEX_SEGMENTS),
      .heads = fields.columns(SPW_INDEX_QUERY) / size,
      .head_size = size,
      .pool = pool,
      .chosen_pools = fields.whole("budget") / pool,
      .list_size = fields.columns(SPW_INDEX_OUT),
      .slot_bound = fields.whole("slot_bound"),
      .vector_bytes = static_cast<int>(spw_cached_vector_bytes(size)),
      .slot_bytes = static_cast<int>(spw_index_slot_bytes(size, pool, fields.has(SPW_INDEX_GATES))),
      .epsilon = fields.real("epsilon")};
}

IndexJob index_blocks_job(const Fields& fields) {
  const int size = fields.columns(SPW_BLOCKS_KEY);
  return {.kind = IndexKind::blocks,
          .out = fields[SPW_BLOCKS_OUT],
          .query = fields[SPW_BLOCKS_QUERY],
          .key = fields[SPW_BLOCKS_KEY],
          .pages = fields[SPW_BLOCKS_CACHE],
          .positions = fields[SPW_BLOCKS_POSITIONS],
          .segments = fields[SPW_BLOCKS_SEGMENTS],
          .tables = fields.list(SPW_BLOCKS_TABLES),
          .query_norm = fields.vector(SPW_BLOCKS_QUERY_NORM),
          .pool_norm = fields.vector(SPW_BLOCKS_KEY_NORM),
          .rotary = rotary_of(fields, SPW_BLOCKS_FREQUENCIES),
          .tokens = fields.rows(SPW_BLOCKS_OUT),
          .segment_count = fields.rows(SPW_BLOCKS_SEGMENTS),
          .heads = fields.columns(SPW_BLOCKS_QUERY) / size,
          .head_size = size,
          .pool = fields.whole("block"),
          .chosen_pools = fields.whole("blocks") - fields.whole("local"),
          .local_pools = fields.whole("local"),
          .list_size = fields.whole("blocks") * fields.whole("block"),
          .slot_bound = fields.whole("slot_bound"),
          .slot_bytes = static_cast<int>(spw_cached_vector_bytes(size)),
          .epsilon = fields.real("epsilon")};
}

IndexJob index_entries_job(const Fields& fields) {
  const int heads = fields.columns(SPW_ENTRIES_WEIGHTS);
  const int size = fields.columns(SPW_ENTRIES_QUERY) / heads;
  const int pool = fields.whole("pool");
  return {.kind = IndexKind::entries,
          .out = fields[SPW_ENTRIES_OUT],
          .query = fields[SPW_ENTRIES_QUERY],
          .weights = fields[SPW_ENTRIES_WEIGHTS],
          .pages = fields[SPW_ENTRIES_CACHE],
          .positions = fields[SPW_ENTRIES_POSITIONS],
          .segments = fields[SPW_ENTRIES_SEGMENTS],
          .tables = fields.list(SPW_ENTRIES_TABLES),
          .rotary = rotary_of(fields, SPW_ENTRIES_FREQUENCIES),
          .tokens = fields.rows(SPW_ENTRIES_OUT),
          .segment_count = fields.rows(SPW_ENTRIES_SEGMENTS),
          .heads = heads,
          .head_size = size,
          .pool = pool,
          .chosen_pools = fields.columns(SPW_ENTRIES_OUT),
          .list_size = fields.columns(SPW_ENTRIES_OUT),
          .slot_bound = fields.whole("slot_bound"),
          .slot_bytes = static_cast<int>(spw_entry_slot_bytes(size, pool)),
          .candidates = {fields[SPW_ENTRIES_CANDIDATES], fields.columns(SPW_ENTRIES_CANDIDATES),
                         fields.whole("block"),
                         fields.has(SPW_ENTRIES_CANDIDATES) && fields.whole("picks") != 0}};
}

CompressJob compress_job(const Fields& fields) {
  const int size = fields.columns(SPW_COMPRESS_NORM);
  const int width = fields.columns(SPW_COMPRESS_VALUES);
  return {.values = fields[SPW_COMPRESS_VALUES],
          .gates = fields[SPW_COMPRESS_GATES],
          .out = fields[SPW_COMPRESS_OUT],
          .pages = fields[SPW_COMPRESS_CACHE],
          .positions = fields[SPW_COMPRESS_POSITIONS],
          .segments = fields[SPW_COMPRESS_SEGMENTS],
          .tables = fields.list(SPW_COMPRESS_TABLES),
          .entries = entry_cache(fields, SPW_COMPRESS_ENTRIES, size),
          .bias = fields.vector(SPW_COMPRESS_BIAS),
          .norm = fields.vector(SPW_COMPRESS_NORM),
          .rotary = rotary_of(fields, SPW_COMPRESS_FREQUENCIES),
          .tokens = fields.rows(SPW_COMPRESS_VALUES),
          .segment_count = fields.rows(SPW_COMPRESS_SEGMENTS),
          .size = size,
          .width = width,
          .slot_bytes = static_cast<int>(2 * spw_cached_vector_bytes(width)),
          .epsilon = fields.real("epsilon")};
}

}  // namespace spw::cuda
