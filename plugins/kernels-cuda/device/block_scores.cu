// Each head's scores of blocks of tokens: its largest product with their keys. A query's scale
// changes no choice, and is left out. `max` passes over NaN.
#include "held_keys.cuh"

namespace spw::cuda {
namespace {

constexpr int score_warps = 4;
constexpr int score_threads = score_warps * warp_lanes;

// Takes the first `count` held keys into the token's scores of the block, or starts those.
__device__ __forceinline__ void raise_scores(const IndexJob& job, const HeldKeys& keys,
                                             const float (&scales)[4], int count, int token,
                                             int block, bool starts) {
  for (int first = 0; first < job.heads; first += 8) {
    // Each of the first 8 lanes keeps one head's score.
    const int side = HeldKeys::row(0);
    const int head = first + 2 * HeldKeys::quarter() + side;
    float* score = side < 2 && head < job.heads ? scores_of(job, token, head) + block : nullptr;
    const float earlier = score != nullptr && !starts ? *score : -INFINITY;
    float dots[2][4] = {};
    keys.multiply(dots, job, token, first);
    float tops[2] = {-INFINITY, -INFINITY};
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const float product = dots[i / 4][i % 4] * scales[i / 2];
      if (HeldKeys::row(i / 2) < count) tops[i % 2] = max(tops[i % 2], product);
    }
    const bool odd = side % 2 != 0;
    float top =
        max(odd ? tops[1] : tops[0], __shfl_xor_sync(all_lanes, odd ? tops[0] : tops[1], 4));
    top = max(top, __shfl_xor_sync(all_lanes, top, 8));
    top = max(top, __shfl_xor_sync(all_lanes, top, 16));
    if (score != nullptr) *score = max(earlier, top);
  }
}

// A warp takes one block, 32 keys at a time, for a run of tokens.
__global__ void __launch_bounds__(score_threads, 3)
    score_blocks(const __grid_constant__ IndexJob job) {
  admit_next_kernel();
  await_earlier_kernels();
  const int block = blockIdx.x * score_warps + threadIdx.x / warp_lanes;
  const int begin = block * job.pool;
  for_sharing_tokens(
      job, begin + job.pool, [&](int first_token, int end_token, const TokenPath& path) {
        if (block >= path.scored_pools()) return;
        const int end = min(begin + job.pool, path.length);
        for (int first = begin; first < end; first += warp_lanes) {
          const HeldKeys keys(job, end - first, [&](int row) { return path.address(first + row); });
          float scales[4];
#pragma unroll
          for (int i = 0; i < 4; ++i) {
            scales[i] = __shfl_sync(all_lanes, keys.scale, HeldKeys::row(0) * 4 + i);
          }
          for (int token = first_token; token < end_token; ++token) {
            const int slots = path.own_slot() + 1 - (end_token - 1 - token);
            raise_scores(job, keys, scales, min(end, slots) - first, token, block, first == begin);
          }
        }
      });
}

// A thread takes one block of one token.
__global__ void __launch_bounds__(score_threads)
    score_blocks_plainly(const __grid_constant__ IndexJob job) {
  admit_next_kernel();
  await_earlier_kernels();
  const int token = job.first_token + blockIdx.y;
  const int block = blockIdx.x * score_threads + threadIdx.x;
  const TokenPath path(job, token);
  if (block >= path.scored_pools()) return;
  for (int head = 0; head < job.heads; ++head) {
    float top = -INFINITY;
    for (int place = block * job.pool; place < min((block + 1) * job.pool, path.length); ++place) {
      const char* key = path.address(place);
      top = max(top, plain_product(job, token, head, key) * cached_scale(key, job.head_size));
    }
    scores_of(job, token, head)[block] = top;
  }
}

}  // namespace

void launch_block_scores(Launcher& launcher, const IndexJob& job) {
  const bool held = holds_keys(job);
  launcher(held ? score_blocks : score_blocks_plainly,
           dim3(units_for(job.most_pools, held ? score_warps : score_threads), token_runs(job)),
           score_threads, job);
}

}  // namespace spw::cuda
