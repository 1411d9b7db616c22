// Around the experts: choosing them, sorting the pairs by expert, and mixing the results.
#include "common.cuh"
#include "curves.cuh"
#include "expert_jobs.hpp"

namespace spw::cuda {
namespace {

constexpr int mix_threads = 256;

// Each warp goes over all scores, which spares the block a barrier.
__device__ __forceinline__ float softmax_of(float score, const float* scores) {
  float peak = -INFINITY;
  for (int i = threadIdx.x % warp_lanes; i < blockDim.x; i += warp_lanes) {
    peak = fmaxf(peak, scores[i]);
  }
  peak = lane_max(peak);
  float total = 0;
  for (int i = threadIdx.x % warp_lanes; i < blockDim.x; i += warp_lanes) {
    total += expf(scores[i] - peak);
  }
  return expf(score - peak) / lane_sum(total);
}

// Whether this thread's expert is in one of the best groups. The whole block calls this, and lends
// it two arrays, of which others may still be reading the second.
__device__ __forceinline__ bool in_used_group(const RouteJob& job, float merit, float* merits,
                                              float* worths) {
  const int own = threadIdx.x;
  const int size = job.experts / job.groups;
  merits[own] = merit;
  __syncthreads();
  if (own < job.groups) {
    float best = -INFINITY;
    float second = -INFINITY;
    for (int i = own * size; i < (own + 1) * size; ++i) {
      second = max(second, min(best, merits[i]));
      best = max(best, merits[i]);
    }
    worths[own] = job.group_best == 1 ? best : nan_lowest(best + second);
  }
  __syncthreads();
  if (own >= job.experts) return false;
  const int group = own / size;
  int rank = 0;
  for (int other = 0; other < job.groups; ++other) {
    rank += worths[other] > worths[group] || (worths[other] == worths[group] && other < group);
  }
  return rank < job.groups_used;
}

// How many experts come before this thread's, or k if that is no more. The whole block calls this,
// and lends it `scores`.
__device__ __forceinline__ int rank_by_score(const RouteJob& job, float key, float merit,
                                             float* scores) {
  __shared__ float keys[SPW_MOST_EXPERTS];
  const int expert = threadIdx.x;
  const bool eligible = job.groups <= 1 || in_used_group(job, merit, keys, scores);
  keys[expert] = eligible ? key : NAN;  // which comes before nothing
  __syncthreads();
  const int lane = expert % warp_lanes;
  float lane_best = -INFINITY;
  for (int i = lane; i < blockDim.x; i += warp_lanes) lane_best = fmaxf(lane_best, keys[i]);
  int beaten = 0;
#pragma unroll
  for (int i = 0; i < warp_lanes; ++i) beaten += __shfl_sync(all_lanes, lane_best, i) > key;
  // That leaves few more than k in the block, and their warps count for them.
  int rank = job.k;
  for (unsigned left = __ballot_sync(all_lanes, eligible && beaten < job.k); left != 0;
       left &= left - 1) {
    const int counted = expert - lane + __ffs(left) - 1;
    int before = 0;
    for (int i = lane; i < blockDim.x; i += warp_lanes) {
      before += keys[i] > keys[counted] || (keys[i] == keys[counted] && i < counted);
    }
    before = lane_sum(before);
    if (counted == expert) rank = before;
  }
  return rank;
}

// The place of this thread's expert in the token's row, or k.
__device__ __forceinline__ int rank_in_table(const RouteJob& job) {
  const float* row = job.table[*job.token_numbers[blockIdx.x]];
  int rank = job.k;
  for (int j = 0; j < job.k; ++j) {
    if (row[j] == threadIdx.x) rank = j;
  }
  return rank;
}

// A block takes a token, and a thread an expert.
__global__ void __launch_bounds__(SPW_MOST_EXPERTS) route(const RouteJob job) {
  __shared__ float scores[SPW_MOST_EXPERTS];
  __shared__ float chosen[SPW_MOST_CHOICES];
  admit_next_kernel();
  await_earlier_kernels();
  const int expert = threadIdx.x;
  const bool real = expert < job.experts;
  const float bias = real && job.bias != nullptr ? job.bias[expert] : 0;
  const float factor = real && job.factors != nullptr ? job.factors[expert] : 1;
  const float score = real ? nan_lowest(job.scores[blockIdx.x][expert]) : -INFINITY;
  scores[expert] = score;
  __syncthreads();
  const float p = job.sigmoid         ? sigmoid(score)
                  : job.root_softplus ? sqrtf(softplus(score))
                                      : softmax_of(score, scores);
  const float merit = nan_lowest(p + bias);
  const float key = real && job.bias != nullptr ? merit : score;
  const int rank =
      job.table.data != nullptr ? rank_in_table(job) : rank_by_score(job, key, merit, scores);
  if (rank < job.k) chosen[rank] = p;
  __syncthreads();
  if (rank >= job.k) return;
  float sum = 0;
  for (int j = 0; j < job.k; ++j) sum += chosen[j];
  job.choices[blockIdx.x][rank] = expert;
  job.weights[blockIdx.x][rank] =
      (job.normalize ? p / fmaxf(sum, 0x1p-14F) : p) * job.scale * factor;
}

// Calls `visit(pair, expert)` for this thread's share of the pairs, with several loads in flight.
template <class Visitor>
__device__ __forceinline__ void visit_pairs(const Choices& choices, Visitor visit) {
  constexpr int batch = 8;
  for (int first = threadIdx.x; first < choices.pairs; first += batch * SPW_MOST_EXPERTS) {
    int experts[batch];
#pragma unroll
    for (int i = 0; i < batch; ++i) {
      const int pair = first + i * SPW_MOST_EXPERTS;
      experts[i] = pair < choices.pairs ? choices.experts[pair] : -1;
    }
#pragma unroll
    for (int i = 0; i < batch; ++i) {
      if (experts[i] >= 0) visit(first + i * SPW_MOST_EXPERTS, experts[i]);
    }
  }
}

// A counting sort in one block, which has a thread for each expert.
__global__ void __launch_bounds__(SPW_MOST_EXPERTS) sort_pairs(const SortJob job) {
  __shared__ bool present[SPW_MOST_EXPERTS];
  __shared__ int counters[SPW_MOST_EXPERTS];
  __shared__ int placed_pairs;
  __shared__ int placed_groups;
  admit_next_kernel();
  await_earlier_kernels();
  const int own = threadIdx.x;
  present[own] = own < job.choices.expert_count && job.choices.table[3 * own] != 0;
  counters[own] = 0;
  if (own == 0) placed_pairs = placed_groups = 0;
  __syncthreads();
  visit_pairs(job.choices, [&](int, int expert) {
    if (present[expert]) atomicAdd(&counters[expert], 1);
  });
  __syncthreads();
  if (const int count = counters[own]; count > 0) {
    const int first = counters[own] = atomicAdd(&placed_pairs, count);
    PairGroup* group =
        job.out.groups + atomicAdd(&placed_groups, units_for(count, PairGroup::most_pairs));
    for (int done = 0; done < count; done += PairGroup::most_pairs) {
      *group++ = {own, first + done, min(count - done, int{PairGroup::most_pairs})};
    }
  }
  __syncthreads();
  if (own == 0) *job.out.group_count = placed_groups;
  visit_pairs(job.choices, [&](int pair, int expert) {
    if (present[expert]) job.out.pairs[atomicAdd(&counters[expert], 1)] = pair;
  });
}

__global__ void __launch_bounds__(mix_threads) mix(const MixJob job) {
  admit_next_kernel();
  await_earlier_kernels();
  const int column = blockIdx.y * mix_threads + threadIdx.x;
  if (column >= job.columns) return;
  float& out = job.out[blockIdx.x][column];
  const float earlier = job.accumulate ? out : 0;
  constexpr int batch = 8;
  float sum = 0;
  for (int first = 0; first < job.k; first += batch) {
    float values[batch];
    float weights[batch];
#pragma unroll
    for (int i = 0; i < batch; ++i) {
      const int j = first + i;
      values[i] = j < job.k ? job.in[blockIdx.x * job.k + j][column] : 0;
      weights[i] = j < job.k ? job.weights[blockIdx.x][j] : 0;
    }
#pragma unroll
    for (int i = 0; i < batch; ++i) sum = fmaf(weights[i], values[i], sum);
  }
  out = sum + earlier;
}

}  // namespace

void launch(Launcher& launcher, const RouteJob& job) {
  launcher(route, job.tokens, units_for(job.experts, warp_lanes) * warp_lanes, job);
}

void launch(Launcher& launcher, const SortJob& job) {
  launcher(sort_pairs, 1, SPW_MOST_EXPERTS, job);
}

void launch(Launcher& launcher, const MixJob& job) {
  launcher(mix, dim3(job.tokens, units_for(job.columns, mix_threads)), mix_threads, job);
}

}  // namespace spw::cuda
