// The keys of `index_blocks`, and the scores of its blocks.
#include "cache.hpp"
#include "functions.hpp"
#include "heads.hpp"

namespace cpu::ISA {

void store_block_key(const BlockIndex& job, uint64_t token) {
  const Path path(job.pages, token);
  if (path.is_padding()) return;
  const TokenHeads queries{row_of(job.query, token), job.query.columns, job.key.columns};
  const TokenHeads key = one_head(row_of(job.key, token));
  normalise(queries, job.query_norm, job.epsilon);
  normalise(key, job.key_norm, job.epsilon);
  rotate(job.rotation, path.position(), {queries, key});
  Cached(path.own_address()).store(key.row, job.key.columns);
}

void score_blocks(const BlockIndex& job, uint64_t token, Range blocks, float* scores,
                  uint64_t stride) {
  const Path path(job.pages, token);
  const uint64_t size = job.key.columns;
  const uint64_t heads = job.query.columns / size;
  for (uint64_t block = blocks.begin; block < blocks.end; ++block) {
    for (uint64_t head = 0; head < heads; ++head) scores[head * stride + block] = -INFINITY;
    const Range positions = piece(block, job.block, path.position() + 1);
    for (uint64_t first = positions.begin; first < positions.end; first += 4) {
      Cached keys[4];
      for (uint64_t k = 0; k < 4; ++k) {
        keys[k] = Cached(path.address(std::min(first + k, positions.end - 1)));
      }
      for (uint64_t head = 0; head < heads; ++head) {
        const float* query = row_of(job.query, token) + head * size;
        Floats totals[4] = {};
        for (uint64_t i = 0; i < size; i += lanes) {
          const Floats part = load(query + i, size - i);
          UNROLLED for (int k = 0; k < 4; ++k) {
            totals[k] = multiply_add(keys[k].unscaled(i, size - i), part, totals[k]);
          }
        }
        const FourFloats dots = sums(totals[0], totals[1], totals[2], totals[3]);
        float& best = scores[head * stride + block];
        for (int k = 0; k < 4; ++k) best = std::max(best, dots[k] * keys[k].scale());  // never NaN
      }
    }
  }
}

}  // namespace cpu::ISA
