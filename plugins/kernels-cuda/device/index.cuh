// What the indexer's kernels share.
#pragma once

#include "cache.cuh"
#include "index_jobs.hpp"

namespace spw::cuda {

// The whole warp calls this. Entries are of chains, whatever the masks say.
__device__ __forceinline__ spw_segment indexed_segment(const IndexJob& job, int token) {
  spw_segment segment = segment_of_token(job, token);
  if (job.kind == IndexKind::entries) segment.tree_slot = INT32_MAX;
  return segment;
}

// The slots that a token sees: all of a trunk, and in a tree some of those behind it.
struct TokenPath {
  // The whole warp calls this.
  __device__ TokenPath(const IndexJob& all, int token)
      : TokenPath(all, indexed_segment(all, token), token) {}

  __device__ TokenPath(const IndexJob& all, const spw_segment& own_segment, int token)
      : job(all), segment(own_segment), i(token - own_segment.first_token) {
    length = trunk = min(segment.tree_slot, own_slot() + 1);
    for (int first = trunk; first <= own_slot(); first += 32) length += __popc(seen(first));
  }

  __device__ int own_slot() const { return segment.first_slot + i; }
  __device__ unsigned seen(int first) const { return seen_slots(job, segment, i, 0, first); }
  __device__ int scored_pools() const { return job.scored_pools(length); }

  // Of a place below `length`.
  __device__ __forceinline__ int slot(int place) const {
    if (place < trunk) return place;
    int skipped = place - trunk;
    int first = trunk;
    unsigned bits = seen(first);
    for (; __popc(bits) <= skipped; bits = seen(first += 32)) skipped -= __popc(bits);
    for (; skipped > 0; --skipped) bits &= bits - 1;
    return first + __ffs(bits) - 1;
  }

  __device__ char* address(int place) const { return slot_address(job, segment, slot(place)); }
  __device__ char* pool_key(int pool) const {
    if (job.kind == IndexKind::entries) return entry_address(job, segment, pool);
    return address((pool + 1) * job.pool - 1);
  }

  const IndexJob& job;
  spw_segment segment;
  int i;
  int trunk;
  int length;
};

// Of a token of the turn.
__device__ __forceinline__ float* scores_of(const IndexJob& job, int token, int list = 0) {
  return job.scores + (int64_t{token - job.first_token} * job.lists() + list) * job.most_pools;
}

// These take the tokens of one turn.
void launch_pool_scores(Launcher& launcher, const IndexJob& job);
void launch_block_scores(Launcher& launcher, const IndexJob& job);
void launch_choice(Launcher& launcher, const IndexJob& job);

}  // namespace spw::cuda
