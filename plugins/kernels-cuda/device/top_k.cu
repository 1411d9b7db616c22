// The k largest of a row, and their log-probabilities. A block takes a row in two sweeps. The first
// finds the best of each of 128 teams, the k-th of which is a bar that few columns pass; the second
// collects those and sums the softmax.
#include "common.cuh"

namespace spw::cuda {
namespace {

constexpr int sweep_threads = 1024;
constexpr int team_lanes = 8;
constexpr int teams = sweep_threads / team_lanes;
static_assert(teams >= SPW_MOST_TOP_K);

// Larger for a larger value, then for an earlier column. No column's key is 0.
using Key = unsigned long long;

__device__ __forceinline__ Key key_of(float value, int column) {
  return Key{ordered_bits(value)} << 32 | static_cast<unsigned>(~column);
}

__device__ __forceinline__ float value_of(Key key) {
  const unsigned bits = key >> 32;
  return key == 0 ? -INFINITY : __uint_as_float(bits >> 31 ? bits & ~(1U << 31) : ~bits);
}

// Calls `visit(value, column)` for this thread's columns, in order.
template <class Visitor>
__device__ __forceinline__ void sweep(const float* row, int columns, Visitor visit) {
  constexpr int batch = 16;
  for (int first = threadIdx.x; first < columns; first += batch * sweep_threads) {
    float values[batch];
#pragma unroll
    for (int i = 0; i < batch; ++i) values[i] = row[min(first + i * sweep_threads, columns - 1)];
#pragma unroll
    for (int i = 0; i < batch; ++i) {
      const int column = first + i * sweep_threads;
      if (column < columns) visit(nan_lowest(values[i]), column);
    }
  }
}

// Sorts the largest of `count` keys into `best`. The whole block calls this.
__device__ __forceinline__ void rank_keys(const Key* keys, int count, Key* best) {
  if (threadIdx.x < SPW_MOST_TOP_K) best[threadIdx.x] = 0;
  __syncthreads();
  if (threadIdx.x < count && keys[threadIdx.x] != 0) {
    const Key own = keys[threadIdx.x];
    int rank = 0;
    for (int i = 0; i < count; ++i) rank += keys[i] > own;
    if (rank < SPW_MOST_TOP_K) best[rank] = own;
  }
  __syncthreads();
}

__global__ void __launch_bounds__(sweep_threads) top_k(const TopKJob job) {
  __shared__ Key keys[sweep_threads];
  __shared__ Key best[SPW_MOST_TOP_K];
  __shared__ float warp_sums[sweep_threads / warp_lanes];
  __shared__ int passed;
  admit_next_kernel();
  await_earlier_kernels();
  const float* row = job.in[blockIdx.x];
  const int thread = threadIdx.x;

  float top = -INFINITY;
  int top_column = thread;
  sweep(row, job.columns, [&](float value, int column) {
    if (value > top) top_column = column;
    top = max(top, value);
  });
  const Key team_key = lane_max<team_lanes>(thread < job.columns ? key_of(top, top_column) : 0);
  if (thread % team_lanes == 0) keys[thread / team_lanes] = team_key;
  rank_keys(keys, teams, best);
  top = value_of(best[0]);

  // When more pass than there is room for, those that got in set a higher bar.
  for (bool overflowed = true; overflowed;) {
    const Key bar = best[job.k - 1];
    const float bar_value = value_of(bar);
    if (thread == 0) passed = 0;
    __syncthreads();
    float sum = 0;
    sweep(row, job.columns, [&](float value, int column) {
      sum += __expf((value - top) * job.scale);
      if (value < bar_value || key_of(value, column) < bar) return;
      const int place = atomicAdd(&passed, 1);
      if (place < sweep_threads) keys[place] = key_of(value, column);
    });
    sum = lane_sum(sum);
    if (thread % warp_lanes == 0) warp_sums[thread / warp_lanes] = sum;
    __syncthreads();
    overflowed = passed > sweep_threads;
    rank_keys(keys, min(passed, sweep_threads), best);
  }

  const float total = lane_sum(warp_sums[thread % warp_lanes]);
  if (thread >= job.k) return;
  const float value = value_of(best[thread]);
  job.indices[blockIdx.x][thread] = ~static_cast<int>(best[thread]);
  job.values[blockIdx.x][thread] =
      value == -INFINITY ? value : (value - top) * job.scale - logf(total);
}

}  // namespace

void launch(Launcher& launcher, const TopKJob& job) {
  launcher(top_k, job.rows, sweep_threads, job);
}

}  // namespace spw::cuda
