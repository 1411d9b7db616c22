// The scores of pools that have one key each: a weighted sum over the heads.
#include "curves.cuh"
#include "held_keys.cuh"

namespace spw::cuda {
namespace {

constexpr int block_pools = 128;  // and threads

__device__ __forceinline__ float rectified(float dot) { return clamped(dot, 0, INFINITY); }

// Of the key row(quarter()).
__device__ __forceinline__ float held_score(const IndexJob& job, const HeldKeys& keys, int token) {
  float sums[4] = {};
  for (int first = 0; first < job.heads; first += 8) {
    float factors[2];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int head = first + 2 * HeldKeys::quarter() + i;
      factors[i] = head < job.heads ? job.head_factors[int64_t{token} * job.heads + head] : 0;
    }
    float dots[2][4] = {};
    keys.multiply(dots, job, token, first);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      sums[i / 2] = fmaf(factors[i % 2], rectified(dots[i / 4][i % 4]), sums[i / 2]);
    }
  }
  float own = 0;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const float sum = lane_sum<4>(sums[i]);
    if (i == HeldKeys::quarter()) own = sum;
  }
  return own * keys.scale;
}

// The grid is runs of pools by runs of tokens.
__global__ void __launch_bounds__(block_pools, 3)
    score_pools(const __grid_constant__ IndexJob job) {
  admit_next_kernel();
  await_earlier_kernels();
  const int first_pool = blockIdx.x * block_pools + threadIdx.x / warp_lanes * warp_lanes;
  const int own_row = HeldKeys::row(HeldKeys::quarter());
  const int places = (first_pool + warp_lanes) * job.pool;
  for_sharing_tokens(job, places, [&](int token, int end, const TokenPath& path) {
    const int count = path.scored_pools() - first_pool;
    if (count <= 0) return;
    const HeldKeys keys(job, count, [&](int row) { return path.pool_key(first_pool + row); });
    for (; token < end; ++token) {
      const float score = held_score(job, keys, token);
      if (own_row < count) scores_of(job, token)[first_pool + own_row] = score;
    }
  });
}

// A thread takes one pool of one token.
__global__ void __launch_bounds__(block_pools)
    score_pools_plainly(const __grid_constant__ IndexJob job) {
  admit_next_kernel();
  await_earlier_kernels();
  const int token = job.first_token + blockIdx.y;
  const int pool = blockIdx.x * block_pools + threadIdx.x;
  const TokenPath path(job, token);
  if (pool >= path.scored_pools()) return;
  const char* key = path.pool_key(pool);
  float sum = 0;
  for (int head = 0; head < job.heads; ++head) {
    sum = fmaf(job.head_factors[int64_t{token} * job.heads + head],
               rectified(plain_product(job, token, head, key)), sum);
  }
  scores_of(job, token)[pool] = sum * cached_scale(key, job.head_size);
}

}  // namespace

void launch_pool_scores(Launcher& launcher, const IndexJob& job) {
  launcher(holds_keys(job) ? score_pools : score_pools_plainly,
           dim3(units_for(job.most_pools, block_pools), token_runs(job)), block_pools, job);
}

}  // namespace spw::cuda
