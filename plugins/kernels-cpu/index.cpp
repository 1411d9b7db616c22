#include "index.hpp"

#include <functional>
#include <numeric>

#include "attention.hpp"
#include "attributes.hpp"
#include "pages.hpp"
#include "spillway/plugin.hpp"

namespace cpu {
namespace {

// The scratch has the scores of this many tokens, and a copy of each to reorder.
constexpr uint64_t scored_tokens = 64;
constexpr uint64_t unit_pools = 256;

uint64_t most_pools(const spw_operation& operation) {
  return whole_attribute(operation, "slot_bound") / whole_attribute(operation, "pool");
}

Index index_job(const spw_operation& operation) {
  const auto operand = [&](size_t index) { return spw::operand(operation, index); };
  const uint64_t pool = whole_attribute(operation, "pool");
  const uint64_t slot_bytes = spw_index_slot_bytes(operand(SPW_INDEX_KEY).columns, pool,
                                                   is_given(operand(SPW_INDEX_GATES)) ? 1 : 0);
  return {.out = operand(SPW_INDEX_OUT),
          .query = operand(SPW_INDEX_QUERY),
          .key = operand(SPW_INDEX_KEY),
          .weights = operand(SPW_INDEX_WEIGHTS),
          .query_norm = operand(SPW_INDEX_QUERY_NORM),
          .pool_norm = operand(SPW_INDEX_POOL_NORM),
          .key_factor = operand(SPW_INDEX_KEY_FACTOR),
          .key_bias = operand(SPW_INDEX_KEY_BIAS),
          .gates = operand(SPW_INDEX_GATES),
          .pool_bias = operand(SPW_INDEX_POOL_BIAS),
          .pages = pages_of(operation, SPW_INDEX_CACHE, slot_bytes),
          .rotation = rotation_of(operation, SPW_INDEX_FREQUENCIES),
          .pool = pool,
          .budget = whole_attribute(operation, "budget"),
          .epsilon = real_attribute(operation, "epsilon")};
}

// Visits the k best of `count` in rising order, and of equal ones the earlier.
template <class Visit>
void for_each_best(const float* scores, uint64_t count, uint64_t k, float* spare,
                   const Visit& visit) {
  if (k == 0 || count == 0) return;
  float* const last = spare + k - 1;
  std::nth_element(spare, last, std::copy_n(scores, count, spare), std::greater());
  auto ties = std::count(spare, last + 1, *last);
  for (uint64_t i = 0; i < count; ++i) {
    if (scores[i] > *last || (scores[i] == *last && ties-- > 0)) visit(i);
  }
}

int32_t* list_positions(const Path& path, Range positions, int32_t* out) {
  for (uint64_t position = positions.begin; position < positions.end; ++position) {
    *out++ = static_cast<int32_t>(path.slot(position));
  }
  return out;
}

void list_pools(const Index& job, uint64_t token, float* scores, float* spare) {
  auto* out = row_of<int32_t>(job.out, token);
  std::fill_n(out, job.out.columns, -1);
  const Path path(job.pages, token);
  if (path.is_padding()) return;
  const uint64_t length = path.position() + 1;
  const uint64_t pools = job.pools_to_score(token);
  for_each_best(scores, pools, job.budget / job.pool, spare,
                [&](uint64_t i) { out = list_positions(path, piece(i, job.pool, length), out); });
  list_positions(path, {pools * job.pool, length}, out);
}

void pick_candidates(const Index& job, uint64_t token, uint64_t entries, float* scores,
                     float* spare) {
  auto* out = row_of<int32_t>(job.candidates, token);
  const uint64_t wanted = job.candidates.columns;
  const uint64_t blocks = spw::divide_up(entries, job.block);
  std::fill_n(out, wanted, -1);
  if (blocks <= wanted) return std::iota(out, out + blocks, 0);
  for (uint64_t i = 0; i + 1 < blocks; ++i) {
    scores[i] = *std::max_element(scores + i * job.block, scores + (i + 1) * job.block);
  }
  for_each_best(scores, blocks - 1, wanted - 1, spare,
                [&](uint64_t i) { *out++ = static_cast<int32_t>(i); });
  *out = static_cast<int32_t>(blocks - 1);
}

void list_entries(const Index& job, uint64_t token, float* scores, float* spare) {
  auto* out = row_of<int32_t>(job.out, token);
  std::fill_n(out, job.out.columns, -1);
  const Path path(job.pages, token);
  const uint64_t entries = path.is_padding() ? 0 : (path.position() + 1) / job.pool;
  if (entries <= job.out.columns) {
    std::iota(out, out + entries, 0);
  } else if (is_given(job.candidates) && !job.picks) {
    const auto* blocks = row_of<const int32_t>(job.candidates, token);
    float* end = scores;
    for (uint64_t i = 0; i < job.candidates.columns && blocks[i] >= 0; ++i) {
      const Range block = piece(blocks[i], job.block, entries);
      for (uint64_t entry = block.begin; entry < block.end; ++entry) *end++ = scores[entry];
    }
    for_each_best(scores, end - scores, job.out.columns, spare, [&](uint64_t i) {
      *out++ = static_cast<int32_t>(blocks[i / job.block] * job.block + i % job.block);
    });
  } else {
    for_each_best(scores, entries, job.out.columns, spare,
                  [&](uint64_t i) { *out++ = static_cast<int32_t>(i); });
  }
  if (is_given(job.candidates) && job.picks) pick_candidates(job, token, entries, scores, spare);
}

void choose_pools(const Math& math, Pool& pool, const Index& job, uint64_t most, void* scratch) {
  const uint64_t tokens = job.out.rows;
  const auto scores = [&](uint64_t token) {
    return static_cast<float*>(scratch) + 2 * (token % scored_tokens) * most;
  };
  for (uint64_t first = 0; first < tokens; first += scored_tokens) {
    const uint64_t count = std::min(scored_tokens, tokens - first);
    // Neighbouring units read the same keys.
    pool.for_each(count * spw::divide_up(most, unit_pools), unit_pools * job.query.columns,
                  [&](uint64_t unit) {
                    const uint64_t token = first + unit % count;
                    if (segment_of(job.pages, token) == nullptr) return;
                    math.score_pools(job, token,
                                     piece(unit / count, unit_pools, job.pools_to_score(token)),
                                     scores(token));
                  });
    pool.for_each(count, most * element_products, [&](uint64_t i) {
      (job.of_entries ? list_entries : list_pools)(job, first + i, scores(i), scores(i) + most);
    });
  }
}

uint64_t most_blocks(const spw_operation& operation) {
  return spw::divide_up(whole_attribute(operation, "slot_bound"),
                        whole_attribute(operation, "block"));
}

uint64_t heads_of(const BlockIndex& job) { return job.query.columns / job.key.columns; }

// Those before the local ones, unless the token takes them all.
uint64_t blocks_to_score(const BlockIndex& job, const Path& path) {
  const uint64_t blocks = path.is_padding() ? 0 : path.position() / job.block + 1;
  return blocks > job.blocks ? blocks - job.local : 0;
}

void list_blocks(const BlockIndex& job, uint64_t token, uint64_t head, const float* scores,
                 float* spare) {
  const uint64_t budget = job.blocks * job.block;
  auto* out = row_of<int32_t>(job.out, token) + head * budget;
  std::fill_n(out, budget, -1);
  const Path path(job.pages, token);
  if (path.is_padding()) return;
  const uint64_t length = path.position() + 1;
  const uint64_t scored = blocks_to_score(job, path);
  for_each_best(scores, scored, job.blocks - job.local, spare,
                [&](uint64_t i) { out = list_positions(path, piece(i, job.block, length), out); });
  list_positions(path, {scored * job.block, length}, out);
}

}  // namespace

uint64_t index_scratch_bytes(const spw_operation& operation) {
  const uint64_t tokens = std::min(scored_tokens, operation.operands[SPW_INDEX_OUT].rows);
  return 2 * tokens * most_pools(operation) * sizeof(float);
}

void run_index(const Math& math, Pool& pool, const spw_operation& operation, void* scratch) {
  const Index job = index_job(operation);
  pool.for_each(job.out.rows, job.query.columns * element_products,
                [&](uint64_t token) { math.store_index(job, token); });
  pool.for_each(job.out.rows, 4 * job.key.columns * element_products,
                [&](uint64_t token) { math.close_pool(job, token); });
  choose_pools(math, pool, job, most_pools(operation), scratch);
}

void run_entry_index(const Math& math, Pool& pool, const spw_operation& operation, void* scratch) {
  const spw_operand* operands = operation.operands;
  const uint64_t size = operands[SPW_ENTRIES_QUERY].columns / operands[SPW_ENTRIES_WEIGHTS].columns;
  const uint64_t pooled = whole_attribute(operation, "pool");
  const Index job{
      .out = operands[SPW_ENTRIES_OUT],
      .query = operands[SPW_ENTRIES_QUERY],
      .key = spw::floats(nullptr, 0, size),
      .weights = operands[SPW_ENTRIES_WEIGHTS],
      .pages = pages_of(operation, SPW_ENTRIES_CACHE, spw_entry_slot_bytes(size, pooled)),
      .rotation = rotation_of(operation, SPW_ENTRIES_FREQUENCIES),
      .pool = pooled,
      .budget = operands[SPW_ENTRIES_OUT].columns * pooled,
      .of_entries = true,
      .candidates = spw::operand(operation, SPW_ENTRIES_CANDIDATES),
      .block = whole_attribute(operation, "block"),
      .picks = spw::attribute(operation, "picks") != 0};
  pool.for_each(job.out.rows, job.query.columns * element_products,
                [&](uint64_t token) { math.turn_entry_queries(job, token); });
  choose_pools(math, pool, job, most_pools(operation), scratch);
}

uint64_t block_index_scratch_bytes(const spw_operation& operation) {
  const spw_operand& query = operation.operands[SPW_BLOCKS_QUERY];
  const uint64_t heads = query.columns / operation.operands[SPW_BLOCKS_KEY].columns;
  return 2 * std::min(scored_tokens, query.rows) * heads * most_blocks(operation) * sizeof(float);
}

void run_block_index(const Math& math, Pool& pool, const spw_operation& operation, void* scratch) {
  const spw_operand* operands = operation.operands;
  const BlockIndex job{operands[SPW_BLOCKS_OUT],
                       operands[SPW_BLOCKS_QUERY],
                       operands[SPW_BLOCKS_KEY],
                       operands[SPW_BLOCKS_QUERY_NORM],
                       operands[SPW_BLOCKS_KEY_NORM],
                       pages_of(operation, SPW_BLOCKS_CACHE,
                                spw_cached_vector_bytes(operands[SPW_BLOCKS_KEY].columns)),
                       rotation_of(operation, SPW_BLOCKS_FREQUENCIES),
                       whole_attribute(operation, "block"),
                       whole_attribute(operation, "blocks"),
                       whole_attribute(operation, "local"),
                       real_attribute(operation, "epsilon")};
  const uint64_t tokens = job.out.rows;
  pool.for_each(tokens, job.query.columns * element_products,
                [&](uint64_t token) { math.store_block_key(job, token); });
  const uint64_t most = most_blocks(operation);
  const uint64_t heads = heads_of(job);
  const uint64_t unit_blocks = spw::divide_up(unit_pools, job.block);
  const auto scores = [&](uint64_t list) { return static_cast<float*>(scratch) + 2 * list * most; };
  for (uint64_t first = 0; first < tokens; first += scored_tokens) {
    const uint64_t count = std::min(scored_tokens, tokens - first);
    pool.for_each(count * spw::divide_up(most, unit_blocks), unit_pools * job.query.columns,
                  [&](uint64_t unit) {
                    const uint64_t token = first + unit % count;
                    const uint64_t scored = blocks_to_score(job, Path(job.pages, token));
                    math.score_blocks(job, token, piece(unit / count, unit_blocks, scored),
                                      scores(unit % count * heads), 2 * most);
                  });
    pool.for_each(count * heads, most * element_products, [&](uint64_t list) {
      list_blocks(job, first + list / heads, list % heads, scores(list), scores(list) + most);
    });
  }
}

}  // namespace cpu
