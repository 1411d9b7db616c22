#include "attention.hpp"

#include "spillway/compressed_operations.h"

namespace spw::cuda {

AttentionJob attention_job(const Fields& fields) {
  const int head_size = fields.whole("head_size");
  const int kv_heads = fields.whole("kv_heads") > 0 ? fields.whole("kv_heads")
                                                    : fields.columns(SPW_ATTENTION_KEY) / head_size;
  const int value_size = fields.whole("value_size") > 0 ? fields.whole("value_size") : head_size;
  const int lists = fields.whole("head_selections") != 0 ? kv_heads : 1;
  const int selection_size = fields.columns(SPW_ATTENTION_SELECTION) / lists;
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
          .selection_size = selection_size,
          .selection_step = lists > 1 ? selection_size : 0,
          .tokens = fields.rows(SPW_ATTENTION_OUT),
          .segment_count = fields.rows(SPW_ATTENTION_SEGMENTS),
          .heads = fields.columns(SPW_ATTENTION_OUT) / value_size,
          .kv_heads = kv_heads,
          .head_size = head_size,
          .value_size = value_size,
          .rotary_pairs = fields.columns(SPW_ATTENTION_FREQUENCIES),
          .slot_bytes = static_cast<int>(
              spw_kv_slot_bytes(cache.type, kv_heads, head_size / 2 + value_size / 2)),
          .slot_bound = fields.whole("slot_bound"),
          .window = fields.whole("window"),
          .scale = fields.real("scale"),
          .epsilon = fields.real("epsilon"),
          .rotary_gain = fields.real_or("rotary_gain", 1),
          .query_growth = fields.real("query_growth"),
          .growth_period = fields.whole("growth_period"),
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
          .value_size = latent_size,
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

AttentionJob compressed_job(const Fields& fields) {
  const int size = fields.columns(SPW_COMPRESSED_KEY);
  return {.out = fields[SPW_COMPRESSED_OUT],
          .query = fields[SPW_COMPRESSED_QUERY],
          .key = fields[SPW_COMPRESSED_KEY],
          .pages = fields[SPW_COMPRESSED_CACHE],
          .positions = fields[SPW_COMPRESSED_POSITIONS],
          .segments = fields[SPW_COMPRESSED_SEGMENTS],
          .tables = fields.list(SPW_COMPRESSED_TABLES),
          .frequencies = fields.vector(SPW_COMPRESSED_FREQUENCIES),
          .key_norm = fields.vector(SPW_COMPRESSED_NORM),
          .sinks = fields.vector(SPW_COMPRESSED_SINKS),
          .selection = fields[SPW_COMPRESSED_SELECTION],
          .selection_size = fields.columns(SPW_COMPRESSED_SELECTION),
          .tokens = fields.rows(SPW_COMPRESSED_OUT),
          .segment_count = fields.rows(SPW_COMPRESSED_SEGMENTS),
          .heads = fields.columns(SPW_COMPRESSED_SINKS),
          .kv_heads = 1,
          .head_size = size,
          .value_size = size,
          .rotary_pairs = fields.columns(SPW_COMPRESSED_FREQUENCIES),
          .slot_bytes = static_cast<int>(spw_cached_vector_bytes(size)),
          .slot_bound = fields.whole("slot_bound"),
          .window = fields.whole("window"),
          .scale = fields.real("scale"),
          .epsilon = fields.real("epsilon"),
          .rotary_gain = 1,
          .latent = true,
          .rotary_queries = fields[SPW_COMPRESSED_QUERY],
          .rotary_head_size = size,
          .compressed = true,
          .normalises_queries = fields.whole("raw_queries") == 0,
          .entries = entry_cache(fields, SPW_COMPRESSED_ENTRIES, size)};
}

EntryCache entry_cache(const Fields& fields, size_t cache, int size) {
  if (!fields.has(cache)) return {};
  const int pool = fields.whole("pool");
  return {fields[cache], fields.list(cache + 1), static_cast<int>(spw_entry_slot_bytes(size, pool)),
          pool};
}

}  // namespace spw::cuda
