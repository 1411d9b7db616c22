#include "attention.hpp"

#include "spillway/sparse_operations.h"

namespace spw::cuda {

AttentionJob attention_job(const Fields& fields) {
  const int head_size = fields.whole("head_size");
  const int kv_heads = fields.whole("kv_heads") > 0 ? fields.whole("kv_heads")
                                                    : fields.columns(SPW_ATTENTION_KEY) / head_size;
  const spw_operand& cache = fields[SPW_ATTENTION_CACHE];
  return {.out = fields[SPW_ATTENTION_OUT],
          .query = fields[SPW_ATTENTION_QUERY],
          .key = fields[SPW_ATTENTION_KEY],
          .value = fields[SPW_ATTENTION_VALUE],
          .pages = cache,
          .positions = fields[SPW_ATTENTION_POSITIONS],
          .segments = fields[SPW_ATTENTION_SEGMENTS],
          .tables = fields.list(SPW_ATTENTION_TABLES),
          .frequencies = fields.vector(SPW_ATTENTION_FREQUENCIES),
          .query_norm = fields.vector(SPW_ATTENTION_QUERY_NORM),
          .key_norm = fields.vector(SPW_ATTENTION_KEY_NORM),
          .sinks = fields.vector(SPW_ATTENTION_SINKS),
          .selection = fields[SPW_ATTENTION_SELECTION],
          .selection_size = fields.columns(SPW_ATTENTION_SELECTION),
          .tokens = fields.rows(SPW_ATTENTION_OUT),
          .segment_count = fields.rows(SPW_ATTENTION_SEGMENTS),
          .heads = fields.columns(SPW_ATTENTION_OUT) / head_size,
          .kv_heads = kv_heads,
          .head_size = head_size,
          .rotary_pairs = fields.columns(SPW_ATTENTION_FREQUENCIES),
          .slot_bytes = static_cast<int>(spw_kv_slot_bytes(cache.type, kv_heads, head_size)),
          .slot_bound = fields.whole("slot_bound"),
          .window = fields.whole("window"),
          .scale = fields.real("scale"),
          .epsilon = fields.real("epsilon"),
          .rotary_gain = fields.real_or("rotary_gain", 1),
          .rotary_halves = fields.whole("rotary_halves") != 0,
          .gated = fields.whole("gated") != 0,
          .eight_bits = cache.type == SPW_TYPE_KV_Q8};
}

AttentionJob latent_job(const Fields& fields) {
  const int latent_size = fields.columns(SPW_LATENT_NORM);
  const int heads = fields.columns(SPW_LATENT_OUT) / latent_size;
  return {.out = fields[SPW_LATENT_OUT],
          .query = fields[SPW_LATENT_ABSORBED],
          .key = fields[SPW_LATENT_KEY],
          .pages = fields[SPW_LATENT_CACHE],
          .positions = fields[SPW_LATENT_POSITIONS],
          .segments = fields[SPW_LATENT_SEGMENTS],
          .tables = fields.list(SPW_LATENT_TABLES),
          .frequencies = fields.vector(SPW_LATENT_FREQUENCIES),
          .key_norm = fields.vector(SPW_LATENT_NORM),
          .selection = fields[SPW_LATENT_SELECTION],
          .selection_size = fields.columns(SPW_LATENT_SELECTION),
          .tokens = fields.rows(SPW_LATENT_OUT),
          .segment_count = fields.rows(SPW_LATENT_SEGMENTS),
          .heads = heads,
          .kv_heads = 1,
          .head_size = latent_size,
          .rotary_pairs = fields.columns(SPW_LATENT_FREQUENCIES),
          .slot_bytes = static_cast<int>(spw_cached_vector_bytes(fields[SPW_LATENT_KEY].columns)),
          .slot_bound = fields.whole("slot_bound"),
          .scale = fields.real("scale"),
          .epsilon = fields.real("epsilon"),
          .rotary_gain = fields.real_or("rotary_gain", 1),
          .latent = true,
          .rotary_queries = fields[SPW_LATENT_QUERY],
          .rotary_head_size = fields.columns(SPW_LATENT_QUERY) / heads};
}

IndexJob index_job(const Fields& fields) {
  const int size = fields.columns(SPW_INDEX_KEY);
  const int pool = fields.whole("pool");
  return {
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
      .rotary = {fields.vector(SPW_INDEX_FREQUENCIES), fields.columns(SPW_INDEX_FREQUENCIES),
                 fields.real_or("rotary_gain", 1), fields.whole("rotary_halves") != 0},
      .tokens = fields.rows(SPW_INDEX_OUT),
      .segment_count = fields.rows(SPW_INDEX_SEGMENTS),
      .heads = fields.columns(SPW_INDEX_QUERY) / size,
      .head_size = size,
      .pool = pool,
      .chosen_pools = fields.whole("budget") / pool,
      .most_pools = fields.whole("slot_bound") / pool,
      .vector_bytes = static_cast<int>(spw_cached_vector_bytes(size)),
      .slot_bytes = static_cast<int>(spw_index_slot_bytes(size, pool, fields.has(SPW_INDEX_GATES))),
      .epsilon = fields.real("epsilon")};
}

}  // namespace spw::cuda
