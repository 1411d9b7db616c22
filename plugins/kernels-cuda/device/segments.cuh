// Finding the segment that a block works on.
#pragma once

#include "common.cuh"

namespace spw::cuda {

// The last of `count` segments whose `start(index)` is at most `target`. The whole warp calls this.
template <class Start>
__device__ __forceinline__ int find_segment(int count, int target, Start start) {
  int found = 0;
  for (int first = 1; first < count; first += warp_lanes) {
    const int index = first + threadIdx.x % warp_lanes;
    found += __popc(__ballot_sync(all_lanes, index < count && start(index) <= target));
  }
  return found;
}

// The whole warp calls this.
template <class Job>
__device__ __forceinline__ auto segment_of_token(const Job& job, int token) {
  return *job.segments[find_segment(job.segment_count, token,
                                    [&](int index) { return job.segments[index]->first_token; })];
}

}  // namespace spw::cuda
