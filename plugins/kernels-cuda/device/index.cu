// The indexer's queries and keys, and the turns in which tokens score and choose their pools.
#include <algorithm>

#include "index.cuh"
#include "spillway/sparse_operations.h"
#include "warp_vector.cuh"

namespace spw::cuda {
namespace {

constexpr int index_warps = 4;
constexpr int index_threads = index_warps * warp_lanes;
static_assert(index_threads >= SPW_MOST_POOLED);
// Unless one token has more.
constexpr uint64_t most_scores = 16 << 20;

// Stores the key that is scored.
__device__ __forceinline__ void store_pool_key(const IndexJob& job, const WarpVector& key,
                                               int position, char* slot) {
  key.normalise(job.pool_norm, job.epsilon);
  rotate_pairs(key.elements, job.rotary, position);
  key.store_cached(slot);
}

// A warp takes a token's query head, its key or its gates.
__global__ void __launch_bounds__(index_threads)
    prepare_index(const __grid_constant__ IndexJob job) {
  __shared__ float elements[index_warps][most_head_size];
  admit_next_kernel();
  const int token = blockIdx.x;
  const int head = blockIdx.y * index_warps + threadIdx.x / warp_lanes;
  const WarpVector vector{elements[threadIdx.x / warp_lanes], job.head_size};
  const int position = *job.positions[token];
  const spw_segment segment = segment_of_token(job, token);
  char* slot = slot_address(job, segment, segment.first_slot + token - segment.first_token);
  await_earlier_kernels();

  if (head < job.heads) {
    const int64_t row = int64_t{token} * job.heads + head;
    const float weight = job.weights.data != nullptr ? job.weights[token][head] : 1;
    vector.load(job.query[token] + head * job.head_size);
    vector.normalise(job.query_norm, job.epsilon);
    if (job.kind == IndexKind::entries) {
      vector.rotate_end(job.rotary, position);
    } else {
      rotate_pairs(vector.elements, job.rotary, position);
    }
    const float scale = vector.store_halves(job.half_queries + row * job.head_size);
    if (threadIdx.x % warp_lanes == 0) job.head_factors[row] = scale * weight;
  } else if (head == job.heads && job.key.data != nullptr) {
    vector.load(job.key[token]);
    if (job.key_factor != nullptr) {
      vector.centre();
      vector.normalise(job.key_factor, job.epsilon);
      vector.for_each([&](float& x, int at) { x += job.key_bias[at]; });
    }
    if (job.merges_keys()) {
      vector.store_cached(slot + job.vector_bytes);
    } else {
      store_pool_key(job, vector, position, slot);
    }
  } else if (head == job.heads + 1 && job.gates.data != nullptr) {
    vector.load(job.gates[token]);
    vector.store_cached(slot + 2 * job.vector_bytes);
  }
}

// A block takes a token that ends a pool, and a thread a column. All tokens are read from their
// slots, so a pool's key is the same however they were divided into passes.
__global__ void __launch_bounds__(index_threads) pool_keys(const __grid_constant__ IndexJob job) {
  __shared__ char* slots[SPW_MOST_POOLED];
  __shared__ float elements[most_head_size];
  admit_next_kernel();
  const int token = blockIdx.x;
  const int own = threadIdx.x;
  const TokenPath path(job, token);
  if (path.length % job.pool != 0) return await_earlier_kernels();
  if (own < job.pool) slots[own] = path.address(path.length - job.pool + own);
  __syncthreads();
  await_earlier_kernels();

  for (int at = own; at < job.head_size; at += index_threads) {
    const auto element = [&](int place, int part) {
      const char* vector = slots[place] + part * job.vector_bytes;
      return cached_element(vector, at) * cached_scale(vector, job.head_size);
    };
    const auto logit = [&](int place) {
      return job.pool_bias != nullptr
                 ? element(place, 2) + job.pool_bias[place * job.head_size + at]
                 : 0;
    };
    elements[at] = pooled(job.pool, logit, [&](int place) { return element(place, 1); });
  }
  __syncthreads();
  if (own >= warp_lanes) return;
  store_pool_key(job, {elements, job.head_size}, *job.positions[token] - (job.pool - 1),
                 slots[job.pool - 1]);
}

uint64_t token_scores(const IndexJob& job) {
  return static_cast<uint64_t>(job.lists()) * job.most_pools;
}

// Points the job's scratch at `base`, and returns its size.
uint64_t lay_out_scratch(IndexJob& job, void* base) {
  const uint64_t rows = static_cast<uint64_t>(job.tokens) * job.heads;
  job.most_pools = job.scored_pools(job.slot_bound);
  ScratchLayout layout(base);
  layout.take(job.half_queries, rows * job.head_size);
  layout.take(job.head_factors, rows);
  layout.take(job.scores,
              std::min(job.tokens * token_scores(job), std::max(most_scores, token_scores(job))));
  return layout.bytes();
}

}  // namespace

uint64_t scratch_bytes(const Gpu& /*gpu*/, IndexJob job) { return lay_out_scratch(job, nullptr); }

void launch(Launcher& launcher, IndexJob job, void* scratch) {
  lay_out_scratch(job, scratch);
  launcher(prepare_index, dim3(job.tokens, units_for(job.heads + 2, index_warps)), index_threads,
           job);
  if (job.merges_keys()) launcher(pool_keys, job.tokens, index_threads, job);
  // A turn's tokens are also a grid's second dimension.
  const int turn =
      std::clamp<int>(most_scores / std::max<uint64_t>(token_scores(job), 1), 1, UINT16_MAX);
  for (job.first_token = 0; job.first_token < job.tokens; job.first_token += turn) {
    job.turn_tokens = std::min(turn, job.tokens - job.first_token);
    if (job.chosen_pools > 0 && job.most_pools > job.chosen_pools) {
      (job.kind == IndexKind::blocks ? launch_block_scores : launch_pool_scores)(launcher, job);
    }
    launch_choice(launcher, job);
  }
}

}  // namespace spw::cuda
