// The keys of `index` and their scores. Pools are made from what the cache holds, so a pool's bits
// do not depend on the passes that its tokens came in.
#include "cache.hpp"
#include "functions.hpp"
#include "heads.hpp"

namespace cpu::ISA {
namespace {

enum class Part { pool_key, key, gates };

Cached part_of(const Index& job, std::byte* slot, Part part) {
  return Cached(slot, static_cast<uint64_t>(part), job.key.columns);
}

void layer_norm(const Index& job, float* key) {
  const uint64_t size = job.key.columns;
  Floats total{};
  for (uint64_t i = 0; i < size; i += lanes) total += load(key + i, size - i);
  const float mean = sum(total) / static_cast<float>(size);
  for (uint64_t i = 0; i < size; ++i) key[i] -= mean;
  normalise(one_head(key), job.key_factor, job.epsilon);
  for (uint64_t i = 0; i < size; ++i) key[i] += row_of(job.key_bias, 0)[i];
}

void pool_keys(const Index& job, std::byte* const* slots, float* out) {
  const uint64_t size = job.key.columns;
  for (uint64_t i = 0; i < size; i += lanes) {
    Floats gates[SPW_MOST_POOLED] = {};
    for (uint64_t place = 0; place < job.pool && is_given(job.gates); ++place) {
      gates[place] = part_of(job, slots[place], Part::gates).values(i, size - i) +
                     load(row_of(job.pool_bias, place) + i, size - i);
    }
    const auto gate = [&](uint64_t place) { return gates[place]; };
    const auto key = [&](uint64_t place) {
      return part_of(job, slots[place], Part::key).values(i, size - i);
    };
    write(out + i, gated_mean(job.pool, gate, key), size - i);
  }
}

// Adds what these heads, from `head` on, make of four pools.
template <int Heads>
ALWAYS_INLINE void add_heads(const Index& job, uint64_t token, uint64_t head, const Cached* keys,
                             FourFloats& scores) {
  const uint64_t size = job.key.columns;
  const float* queries = row_of(job.query, token) + head * size;
  Floats totals[Heads][4] = {};
  for (uint64_t i = 0; i < size; i += lanes) {
    UNROLLED for (int k = 0; k < 4; ++k) {
      const Floats key = keys[k].unscaled(i, size - i);
      UNROLLED for (int h = 0; h < Heads; ++h) {
        totals[h][k] = multiply_add(key, load(queries + h * size + i, size - i), totals[h][k]);
      }
    }
  }
  UNROLLED for (int h = 0; h < Heads; ++h) {
    const FourFloats dots = sums(totals[h][0], totals[h][1], totals[h][2], totals[h][3]);
    const float weight = is_given(job.weights) ? row_of(job.weights, token)[head + h] : 1;
    scores += (dots < 0.0F ? FourFloats{} : dots) * weight;
  }
}

}  // namespace

void store_index(const Index& job, uint64_t token) {
  const Path path(job.pages, token);
  if (path.is_padding()) return;
  const uint64_t size = job.key.columns;
  const TokenHeads queries{row_of(job.query, token), job.query.columns, size};
  normalise(queries, job.query_norm, job.epsilon);
  rotate(job.rotation, path.position(), {queries});
  if (is_given(job.key_factor)) layer_norm(job, row_of(job.key, token));
  if (job.pool == 1) return;
  part_of(job, path.own_address(), Part::key).store(row_of(job.key, token), size);
  if (!is_given(job.gates)) return;
  part_of(job, path.own_address(), Part::gates).store(row_of(job.gates, token), size);
}

void close_pool(const Index& job, uint64_t token) {
  const Path path(job.pages, token);
  if (path.is_padding() || (path.position() + 1) % job.pool != 0) return;
  const uint64_t first = path.position() + 1 - job.pool;
  float* key = row_of(job.key, token);
  if (job.pool > 1) {
    std::byte* slots[SPW_MOST_POOLED];
    for (uint64_t place = 0; place < job.pool; ++place) slots[place] = path.address(first + place);
    pool_keys(job, slots, key);
  }
  normalise(one_head(key), job.pool_norm, job.epsilon);
  rotate(job.rotation, first, {one_head(key)});
  part_of(job, path.own_address(), Part::pool_key).store(key, job.key.columns);
}

void score_pools(const Index& job, uint64_t token, Range pools, float* scores) {
  const Path path(job.pages, token);
  const uint64_t heads = job.query.columns / job.key.columns;
  for (uint64_t first = pools.begin; first < pools.end; first += 4) {
    Cached keys[4];
    for (uint64_t k = 0; k < 4; ++k) {
      const uint64_t pool = std::min(first + k, pools.end - 1);
      keys[k] = Cached(job.of_entries ? entry_address({job.pages, job.pool}, path.segment(), pool)
                                      : path.address((pool + 1) * job.pool - 1));
    }
    FourFloats four{};
    uint64_t head = 0;
    for (; head + 2 <= heads; head += 2) add_heads<2>(job, token, head, keys, four);
    if (head < heads) add_heads<1>(job, token, head, keys, four);
    for (uint64_t k = 0; k < 4 && first + k < pools.end; ++k) {
      const float score = four[k] * keys[k].scale();
      scores[first + k] = std::isnan(score) ? -INFINITY : score;
    }
  }
}

}  // namespace cpu::ISA
