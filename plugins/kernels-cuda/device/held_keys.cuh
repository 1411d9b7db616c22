// An indexer's products of queries and keys. A warp keeps 32 keys in registers, as the rows of the
// tensor cores' products, and a run of tokens goes past them, 8 heads at a time. A sum does not
// care which lane holds which column, so a lane loads 8 neighbouring ones of both sides.
#pragma once

#include <algorithm>

#include "index.cuh"
#include "tensor_cores.cuh"
#include "warp_vector.cuh"

namespace spw::cuda {

inline constexpr int most_held_size = 128;

inline bool holds_keys(const IndexJob& job) {
  return job.head_size % 8 == 0 && job.head_size <= most_held_size;
}

// The second dimension of a grid. Tokens of different segments share nothing, and are better off
// side by side.
inline unsigned token_runs(const IndexJob& job) {
  constexpr int most_run_tokens = 32;
  const int run_tokens = std::clamp(job.tokens / job.segment_count, 1, most_run_tokens);
  return units_for(job.turn_tokens, holds_keys(job) ? run_tokens : 1);
}

// Calls `visit(first token, end, the last one's path)` for each stretch of the block's run of
// tokens whose paths agree in the first `places`, as far as they reach. The whole warp calls this.
template <class Visitor>
__device__ __forceinline__ void for_sharing_tokens(const IndexJob& job, int places, Visitor visit) {
  const int run_tokens = units_for(job.turn_tokens, gridDim.y);
  int token = job.first_token + blockIdx.y * run_tokens;
  const int end = min(token + run_tokens, job.first_token + job.turn_tokens);
  while (token < end) {
    const spw_segment segment = indexed_segment(job, token);
    const int shared_end =
        places <= segment.tree_slot ? segment.first_token + segment.token_count : 0;
    const int stop = max(min(end, shared_end), token + 1);
    visit(token, stop, TokenPath(job, segment, stop - 1));
    token = stop;
  }
}

// A lane holds a part of the keys row(0) to row(3).
struct HeldKeys {
  static constexpr int lane_chunks = most_held_size / 8 / 4;

  __device__ static int quarter() { return threadIdx.x % 4; }
  __device__ static int row(int i) { return threadIdx.x % warp_lanes / 4 + 8 * i; }

  // Chunk `j` of this lane's, or zeros.
  __device__ static uint4 load_chunk(const IndexJob& job, const void* halves, int j, bool present) {
    const int chunk = 4 * j + quarter();
    return present && chunk * 8 < job.head_size ? static_cast<const uint4*>(halves)[chunk]
                                                : uint4{};
  }

  // The rows from `count` on are zero.
  template <class Finder>
  __device__ __forceinline__ HeldKeys(const IndexJob& job, int count, Finder key_of_row) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const bool present = row(i) < count;
      const char* key = present ? key_of_row(row(i)) : nullptr;
#pragma unroll
      for (int j = 0; j < lane_chunks; ++j) chunks[i][j] = load_chunk(job, key, j, present);
      if (present && i == quarter()) scale = cached_scale(key, job.head_size);
    }
  }

  // Adds the product of key row(i / 2) and head first + 2 * quarter() + i % 2, without their
  // scales, to dots[i / 4][i % 4].
  __device__ __forceinline__ void multiply(float (&dots)[2][4], const IndexJob& job, int token,
                                           int first) const {
    const int head = first + threadIdx.x % warp_lanes / 4;
    const uint16_t* query = job.half_queries + (int64_t{token} * job.heads + head) * job.head_size;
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
  }

  uint4 chunks[4][lane_chunks];
  float scale = 0;  // of row(quarter())
};

// For the other head sizes, by one thread. It too leaves the scales out.
__device__ __forceinline__ float plain_product(const IndexJob& job, int token, int head,
                                               const char* key) {
  const uint16_t* query = job.half_queries + (int64_t{token} * job.heads + head) * job.head_size;
  float dot = 0;
  for (int at = 0; at < job.head_size; ++at) {
    dot = fmaf(cached_element(query, at), cached_element(key, at), dot);
  }
  return dot;
}

}  // namespace spw::cuda
