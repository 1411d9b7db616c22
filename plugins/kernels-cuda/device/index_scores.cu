// The scores of the indexer's pools. A warp keeps the keys of 32 pools in registers, as the rows of
// the tensor cores' products, and a run of tokens goes past them, 8 heads at a time. A sum does not
// care which lane holds which column, so a lane loads 8 neighbouring ones of both sides.
#include <algorithm>

#include "curves.cuh"
#include "index.cuh"
#include "tensor_cores.cuh"
#include "warp_vector.cuh"

namespace spw::cuda {
namespace {

constexpr int block_pools = 128;  // and threads
constexpr int most_run_tokens = 32;
constexpr int most_held_size = 128;
constexpr int lane_chunks = most_held_size / 8 / 4;

__device__ __forceinline__ float rectified(float dot) { return clamped(dot, 0, INFINITY); }

// A lane holds a part of the warp's pools lane / 4 + 8 * i, and ends up with the score of one.
struct HeldKeys {
  __device__ static int quarter() { return threadIdx.x % 4; }
  __device__ static int first_pool() {
    return blockIdx.x * block_pools + threadIdx.x / warp_lanes * warp_lanes;
  }
  __device__ static int pool(int i) { return first_pool() + threadIdx.x % warp_lanes / 4 + 8 * i; }

  // Chunk `j` of this lane's, or zeros.
  __device__ static uint4 load_chunk(const IndexJob& job, const void* halves, int j, bool present) {
    const int chunk = 4 * j + quarter();
    return present && chunk * 8 < job.head_size ? static_cast<const uint4*>(halves)[chunk]
                                                : uint4{};
  }

  __device__ __forceinline__ HeldKeys(const IndexJob& job, const Path& path) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const bool present = pool(i) < path.whole_pools();
      const char* key = present ? path.pool_key(pool(i)) : nullptr;
#pragma unroll
      for (int j = 0; j < lane_chunks; ++j) chunks[i][j] = load_chunk(job, key, j, present);
      if (present && i == quarter()) scale = cached_scale(key, job.head_size);
    }
  }

  // Of pool(quarter()).
  __device__ __forceinline__ float score(const IndexJob& job, int token) const {
    const int64_t first_row = int64_t{token} * job.heads;
    float sums[4] = {};
    for (int first = 0; first < job.heads; first += 8) {
      const int head = first + threadIdx.x % warp_lanes / 4;
      const uint16_t* query = job.half_queries + (first_row + head) * job.head_size;
      float factors[2];
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const int summed = first + 2 * quarter() + i;
        factors[i] = summed < job.heads ? job.head_factors[first_row + summed] : 0;
      }
      float dots[2][4] = {};
#pragma unroll
      for (int j = 0; j < lane_chunks; ++j) {
        const uint4 b = load_chunk(job, query, j, head < job.heads);
#pragma unroll
        for (int strip = 0; strip < 2; ++strip) {
          const uint4& upper = chunks[2 * strip][j];
          const uint4& lower = chunks[2 * strip + 1][j];
          multiply_add(dots[strip], {upper.x, lower.x, upper.y, lower.y}, b.x, b.y);
          multiply_add(dots[strip], {upper.z, lower.z, upper.w, lower.w}, b.z, b.w);
        }
      }
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        sums[i / 2] = fmaf(factors[i % 2], rectified(dots[i / 4][i % 4]), sums[i / 2]);
      }
    }
    float own = 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float sum = lane_sum<4>(sums[i]);
      if (i == quarter()) own = sum;
    }
    return own * scale;
  }

  uint4 chunks[4][lane_chunks];
  float scale = 0;
};

// The grid is runs of pools by runs of tokens.
__global__ void __launch_bounds__(block_pools, 3)
    score_pools(const __grid_constant__ IndexJob job) {
  admit_next_kernel();
  await_earlier_kernels();
  const int run_tokens = units_for(job.turn_tokens, gridDim.y);
  int token = job.first_token + blockIdx.y * run_tokens;
  const int end = min(token + run_tokens, job.first_token + job.turn_tokens);
  const int own_pool = HeldKeys::pool(HeldKeys::quarter());
  while (token < end) {
    // A segment's tokens share the pools of its trunk, of which the last token sees most.
    const spw_segment segment = segment_of_token(job, token);
    const bool shared = (HeldKeys::first_pool() + warp_lanes) * job.pool <= segment.tree_slot;
    const int stop =
        max(shared ? min(end, segment.first_token + segment.token_count) : 0, token + 1);
    const Path path(job, segment, stop - 1);
    const int pools = path.whole_pools();
    if (pools > HeldKeys::first_pool()) {
      const HeldKeys keys(job, path);
      for (; token < stop; ++token) {
        const float score = keys.score(job, token);
        if (own_pool < pools) scores_of(job, token)[own_pool] = score;
      }
    }
    token = stop;
  }
}

// For the other head sizes. A thread takes one pool of one token.
__global__ void __launch_bounds__(block_pools) score_plainly(const __grid_constant__ IndexJob job) {
  admit_next_kernel();
  await_earlier_kernels();
  const int token = job.first_token + blockIdx.y;
  const int pool = blockIdx.x * block_pools + threadIdx.x;
  const Path path(job, token);
  if (pool >= path.whole_pools()) return;
  const char* key = path.pool_key(pool);
  float sum = 0;
  for (int head = 0; head < job.heads; ++head) {
    const int64_t row = int64_t{token} * job.heads + head;
    const uint16_t* query = job.half_queries + row * job.head_size;
    float dot = 0;
    for (int at = 0; at < job.head_size; ++at) {
      dot = fmaf(cached_element(query, at), cached_element(key, at), dot);
    }
    sum = fmaf(job.head_factors[row], rectified(dot), sum);
  }
  scores_of(job, token)[pool] = sum * cached_scale(key, job.head_size);
}

}  // namespace

void launch_scores(Launcher& launcher, const IndexJob& job) {
  const bool held = job.head_size % 8 == 0 && job.head_size <= most_held_size;
  // Tokens of different segments share nothing, and are better off side by side.
  const int run_tokens = held ? std::clamp(job.tokens / job.segment_count, 1, most_run_tokens) : 1;
  launcher(held ? score_pools : score_plainly,
           dim3(units_for(job.most_pools, block_pools), units_for(job.turn_tokens, run_tokens)),
           block_pools, job);
}

}  // namespace spw::cuda
