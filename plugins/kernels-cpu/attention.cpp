#include "attention.hpp"

#include "attributes.hpp"
#include "spillway/compressed_operations.h"
#include "spillway/plugin.hpp"

namespace cpu {
namespace {

void share_attending(const Math& math, Pool& pool, const Attention& job, uint64_t slot_bound) {
  // Large units read the cache less often, but every thread needs one.
  const uint64_t tokens = job.query.rows;
  const uint64_t group = job.heads / job.kv_heads;
  uint64_t unit_tokens = most_attending_tokens;
  uint64_t unit_heads = std::min(group, most_attending_heads);
  const auto token_pieces = [&] { return spw::divide_up(tokens, unit_tokens); };
  const auto group_pieces = [&] { return spw::divide_up(group, unit_heads); };
  const auto units = [&] { return job.kv_heads * group_pieces() * token_pieces(); };
  while (unit_tokens > 1 && units() < 4 * pool.threads()) unit_tokens /= 2;
  while (unit_heads > 1 && 2 * units() <= pool.threads())
    unit_heads = spw::divide_up(unit_heads, 2);

  const uint64_t reach = is_given(job.selection) ? job.selection.columns : job.window;
  const uint64_t slots = reach > 0 ? std::min(reach, slot_bound) : slot_bound;
  pool.for_each(units(), 4 * unit_tokens * unit_heads * job.head_size * slots, [&](uint64_t unit) {
    const uint64_t head_piece = unit / token_pieces();
    const uint64_t first_head = head_piece / group_pieces() * group;
    const Range heads = piece(head_piece % group_pieces(), unit_heads, group);
    math.attend(job, piece(unit % token_pieces(), unit_tokens, tokens),
                {first_head + heads.begin, first_head + heads.end});
  });
}

LatentAttention latent_job(const spw_operation& operation, void* scratch) {
  const auto operand = [&](size_t index) { return spw::operand(operation, index); };
  const spw_operand out = operand(SPW_LATENT_OUT);
  const uint64_t size = operand(SPW_LATENT_KEY).columns;
  const uint64_t latent = operand(SPW_LATENT_NORM).columns;
  const uint64_t heads = out.columns / latent;
  return {{.out = out,
           .query = spw::floats(scratch, out.rows, heads * size),
           .key = operand(SPW_LATENT_KEY),
           .value = spw::absent,
           .query_norm = spw::absent,
           .key_norm = operand(SPW_LATENT_NORM),
           .sinks = spw::absent,
           .selection = operand(SPW_LATENT_SELECTION),
           .pages = pages_of(operation, SPW_LATENT_CACHE, spw_cached_vector_bytes(size)),
           .rotation = rotation_of(operation, SPW_LATENT_FREQUENCIES),
           .head_size = size,
           .value_size = latent,
           .heads = heads,
           .kv_heads = 1,
           .scale = real_attribute(operation, "scale"),
           .epsilon = real_attribute(operation, "epsilon"),
           .latent = true},
          operand(SPW_LATENT_ABSORBED),
          operand(SPW_LATENT_QUERY)};
}

}  // namespace

Pages pages_of(const spw_operation& operation, size_t cache, uint64_t slot_bytes) {
  const spw_operand* operands = operation.operands + cache;
  return {operands[0], operands[1], operands[2], operands[3], slot_bytes};
}

Rotation rotation_of(const spw_operation& operation, size_t frequencies) {
  return {spw::operand(operation, frequencies), real_attribute(operation, "rotary_gain", 1),
          spw::attribute(operation, "rotary_halves") != 0};
}

void run_attention(const Math& math, Pool& pool, const spw_operation& operation) {
  const auto operand = [&](size_t index) { return spw::operand(operation, index); };
  const uint64_t size = whole_attribute(operation, "head_size");
  const uint64_t given_heads = whole_attribute(operation, "kv_heads");
  const uint64_t kv_heads =
      given_heads > 0 ? given_heads : operand(SPW_ATTENTION_KEY).columns / size;
  const uint64_t smaller_values = whole_attribute(operation, "value_size");
  const uint64_t value_size = smaller_values > 0 ? smaller_values : size;
  const Attention job{.out = operand(SPW_ATTENTION_OUT),
                      .query = operand(SPW_ATTENTION_QUERY),
                      .key = operand(SPW_ATTENTION_KEY),
                      .value = operand(SPW_ATTENTION_VALUE),
                      .query_norm = operand(SPW_ATTENTION_QUERY_NORM),
                      .key_norm = operand(SPW_ATTENTION_KEY_NORM),
                      .sinks = operand(SPW_ATTENTION_SINKS),
                      .selection = operand(SPW_ATTENTION_SELECTION),
                      .pages = pages_of(operation, SPW_ATTENTION_CACHE,
                                        spw_kv_slot_bytes(operand(SPW_ATTENTION_CACHE).type,
                                                          kv_heads, (size + value_size) / 2)),
                      .rotation = rotation_of(operation, SPW_ATTENTION_FREQUENCIES),
                      .head_size = size,
                      .value_size = value_size,
                      .heads = operand(SPW_ATTENTION_OUT).columns / value_size,
                      .kv_heads = kv_heads,
                      .window = whole_attribute(operation, "window"),
                      .scale = real_attribute(operation, "scale"),
                      .epsilon = real_attribute(operation, "epsilon"),
                      .gated = spw::attribute(operation, "gated") != 0,
                      .query_growth = real_attribute(operation, "query_growth"),
                      .growth_period = whole_attribute(operation, "growth_period"),
                      .head_selections = spw::attribute(operation, "head_selections") != 0};
  pool.for_each(job.query.rows, job.query.columns * element_products,
                [&](uint64_t token) { math.store(job, token); });
  share_attending(math, pool, job, whole_attribute(operation, "slot_bound"));
}

Entries entries_of(const spw_operation& operation, const Pages& pages, size_t cache,
                   uint64_t size) {
  if (!is_given(spw::operand(operation, cache))) return {};
  const uint64_t pool = whole_attribute(operation, "pool");
  return {{operation.operands[cache], pages.positions, pages.segments,
           operation.operands[cache + 1], spw_entry_slot_bytes(size, pool)},
          pool};
}

void run_compressed_attention(const Math& math, Pool& pool, const spw_operation& operation) {
  const auto operand = [&](size_t index) { return spw::operand(operation, index); };
  const uint64_t size = operand(SPW_COMPRESSED_KEY).columns;
  const Pages pages = pages_of(operation, SPW_COMPRESSED_CACHE, spw_cached_vector_bytes(size));
  const Attention job{.out = operand(SPW_COMPRESSED_OUT),
                      .query = operand(SPW_COMPRESSED_QUERY),
                      .key = operand(SPW_COMPRESSED_KEY),
                      .value = spw::absent,
                      .query_norm = spw::absent,
                      .key_norm = operand(SPW_COMPRESSED_NORM),
                      .sinks = operand(SPW_COMPRESSED_SINKS),
                      .selection = operand(SPW_COMPRESSED_SELECTION),
                      .pages = pages,
                      .rotation = rotation_of(operation, SPW_COMPRESSED_FREQUENCIES),
                      .head_size = size,
                      .value_size = size,
                      .heads = operand(SPW_COMPRESSED_SINKS).columns,
                      .kv_heads = 1,
                      .window = whole_attribute(operation, "window"),
                      .scale = real_attribute(operation, "scale"),
                      .epsilon = real_attribute(operation, "epsilon"),
                      .latent = true,
                      .compressed = true,
                      .entries = entries_of(operation, pages, SPW_COMPRESSED_ENTRIES, size),
                      .raw_queries = spw::attribute(operation, "raw_queries") != 0};
  const uint64_t products = job.query.columns * element_products;
  pool.for_each(job.query.rows, products,
                [&](uint64_t token) { math.store_compressed(job, token); });
  share_attending(math, pool, job, whole_attribute(operation, "slot_bound"));
  pool.for_each(job.query.rows, products, [&](uint64_t token) { math.turn_back(job, token); });
}

void run_compress(const Math& math, Pool& pool, const spw_operation& operation) {
  const spw_operand* operands = operation.operands;
  const uint64_t width = operands[SPW_COMPRESS_VALUES].columns;
  const Pages pages = pages_of(operation, SPW_COMPRESS_CACHE, 2 * spw_cached_vector_bytes(width));
  const Compression job{
      operands[SPW_COMPRESS_VALUES],
      operands[SPW_COMPRESS_GATES],
      operands[SPW_COMPRESS_BIAS],
      operands[SPW_COMPRESS_NORM],
      spw::operand(operation, SPW_COMPRESS_OUT),
      pages,
      entries_of(operation, pages, SPW_COMPRESS_ENTRIES, operands[SPW_COMPRESS_NORM].columns),
      rotation_of(operation, SPW_COMPRESS_FREQUENCIES),
      real_attribute(operation, "epsilon")};
  for (const auto stage : {math.store_pool_inputs, math.make_entry}) {
    pool.for_each(job.values.rows, 2 * width * element_products,
                  [&](uint64_t token) { stage(job, token); });
  }
}

uint64_t latent_scratch_bytes(const spw_operation& operation) {
  const spw_operand queries = latent_job(operation, nullptr).attention.query;
  return queries.rows * queries.stride;
}

void run_latent_attention(const Math& math, Pool& pool, const spw_operation& operation,
                          void* scratch) {
  const LatentAttention job = latent_job(operation, scratch);
  pool.for_each(job.query.rows, job.absorbed.columns * element_products,
                [&](uint64_t token) { math.store_latent(job, token); });
  share_attending(math, pool, job.attention, whole_attribute(operation, "slot_bound"));
}

}  // namespace cpu
