#include "index.hpp"

#include <functional>

#include "attention.hpp"
#include "attributes.hpp"
#include "pages.hpp"
#include "spillway/plugin.hpp"
#include "spillway/sparse_operations.h"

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

void list_slots(const Index& job, uint64_t token, const float* scores, float* spare) {
  auto* out = row_of<int32_t>(job.out, token);
  std::fill_n(out, job.out.columns, -1);
  const Path path(job.pages, token);
  if (path.is_padding()) return;
  const auto list = [&](Range positions) {
    for (uint64_t position = positions.begin; position < positions.end; ++position) {
      *out++ = static_cast<int32_t>(path.slot(position));
    }
  };
  const uint64_t pools = job.pools_to_score(token);
  if (pools > 0) {
    float* const last = spare + job.budget / job.pool - 1;
    std::nth_element(spare, last, std::copy_n(scores, pools, spare), std::greater());
    auto ties = std::count(spare, last + 1, *last);
    for (uint64_t i = 0; i < pools; ++i) {
      if (scores[i] > *last || (scores[i] == *last && ties-- > 0)) {
        list({i * job.pool, (i + 1) * job.pool});
      }
    }
  }
  list({pools * job.pool, path.position() + 1});
}

}  // namespace

uint64_t index_scratch_bytes(const spw_operation& operation) {
  const uint64_t tokens = std::min(scored_tokens, operation.operands[SPW_INDEX_OUT].rows);
  return 2 * tokens * most_pools(operation) * sizeof(float);
}

void run_index(const Math& math, Pool& pool, const spw_operation& operation, void* scratch) {
  const Index job = index_job(operation);
  const uint64_t tokens = job.out.rows;
  pool.for_each(tokens, job.query.columns * element_products,
                [&](uint64_t token) { math.store_index(job, token); });
  pool.for_each(tokens, 4 * job.key.columns * element_products,
                [&](uint64_t token) { math.close_pool(job, token); });

  const uint64_t most = most_pools(operation);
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
    pool.for_each(count, most * element_products,
                  [&](uint64_t i) { list_slots(job, first + i, scores(i), scores(i) + most); });
  }
}

}  // namespace cpu
