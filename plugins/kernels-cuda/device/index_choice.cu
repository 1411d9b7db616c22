// Chooses each token's best pools and lists their slots. A block takes a token. Three sweeps over
// the scores find the lowest one that is chosen, 11 bits at a time (radix select). One more counts
// what each warp will list, and the last lists it.
#include "index.cuh"

namespace spw::cuda {
namespace {

constexpr int choice_threads = 1024;
constexpr int choice_warps = choice_threads / warp_lanes;
constexpr int digit_bits = 11;
constexpr int digits = 1 << digit_bits;
static_assert(digits == 2 * choice_threads && choice_warps == warp_lanes);

// Calls `visit(key, pool)` for the warp's stretch of the pools, in order and with all lanes. A key
// is ordered as its score is, and beyond the end it is 0, which no score's is.
template <class Visitor>
__device__ __forceinline__ void sweep(const float* scores, int pools, Visitor visit) {
  constexpr int batch = 8;
  const int stretch = units_for(pools, choice_threads) * warp_lanes;
  const int begin = threadIdx.x / warp_lanes * stretch;
  const int end = min(begin + stretch, pools);
  const int lane = threadIdx.x % warp_lanes;
  for (int first = begin; first < end; first += batch * warp_lanes) {
    float values[batch];
#pragma unroll
    for (int i = 0; i < batch; ++i) values[i] = scores[min(first + i * warp_lanes + lane, end - 1)];
#pragma unroll
    for (int i = 0; i < batch; ++i) {
      if (first + i * warp_lanes >= end) break;
      const int pool = first + i * warp_lanes + lane;
      visit(pool < end ? ordered_bits(nan_lowest(values[i])) : 0, pool);
    }
  }
}

// The sum over the block's earlier threads. The whole block calls this.
__device__ __forceinline__ int sum_before(int own) {
  __shared__ int warp_sums[choice_warps];
  const int lane = threadIdx.x % warp_lanes;
  const int warp = threadIdx.x / warp_lanes;
  int sum = own;
#pragma unroll
  for (int step = 1; step < warp_lanes; step *= 2) {
    const int earlier = __shfl_up_sync(all_lanes, sum, step);
    if (lane >= step) sum += earlier;
  }
  __syncthreads();
  if (lane == warp_lanes - 1) warp_sums[warp] = sum;
  __syncthreads();
  return lane_sum(lane < warp ? warp_sums[lane] : 0) + sum - own;
}

// The chosen are all that are above `key`, and the first `ties` that are equal to it.
struct Bar {
  unsigned key;
  int ties;
};

// The whole block calls this.
__device__ __forceinline__ Bar find_bar(const float* scores, int pools, int chosen) {
  __shared__ int counts[digits];
  __shared__ Bar found;
  const int upper = digits - 1 - 2 * threadIdx.x;  // of this thread's two digits
  Bar bar{0, chosen};
  unsigned known = 0;  // the bits of the bar's key so far
#pragma unroll 1
  for (int left = 32; left > 0; left -= digit_bits) {
    const int shift = max(left - digit_bits, 0);
    counts[upper] = counts[upper - 1] = 0;
    __syncthreads();
    sweep(scores, pools, [&](unsigned key, int) {
      if (key != 0 && (key & known) == bar.key) atomicAdd(&counts[(key >> shift) % digits], 1);
    });
    __syncthreads();
    int above = sum_before(counts[upper] + counts[upper - 1]);
    for (int digit = upper; digit >= upper - 1; above += counts[digit--]) {
      if (above < bar.ties && bar.ties <= above + counts[digit]) {
        found = {bar.key | static_cast<unsigned>(digit) << shift, bar.ties - above};
      }
    }
    __syncthreads();
    bar = found;
    known = ~0U << shift;
  }
  return bar;
}

__global__ void __launch_bounds__(choice_threads)
    choose_pools(const __grid_constant__ IndexJob job) {
  admit_next_kernel();
  const int token = job.first_token + blockIdx.x;
  const Path path(job, token);
  const int pools = path.whole_pools();
  const int budget = job.chosen_pools * job.pool;
  const int left_out = max(pools * job.pool - budget, 0);  // places of the path
  int32_t* out = job.out[token];
  await_earlier_kernels();

  // What needs no choice: the last pool if it is not whole, or all of a path that fits.
  for (int at = (left_out > 0 ? budget : 0) + threadIdx.x; at < budget + job.pool - 1;
       at += choice_threads) {
    out[at] = at + left_out < path.length ? path.slot(at + left_out) : -1;
  }
  if (left_out == 0) return;

  const float* scores = scores_of(job, token);
  const Bar bar = find_bar(scores, pools, job.chosen_pools);
  int above = 0;
  int equal = 0;
  sweep(scores, pools, [&](unsigned key, int) {
    above += key > bar.key;
    equal += key == bar.key;
  });
  // From here on they count the pools before the 32 that the warp is at.
  above = __shfl_sync(all_lanes, sum_before(above), 0);
  equal = __shfl_sync(all_lanes, sum_before(equal), 0);
  const unsigned earlier_lanes = (1U << threadIdx.x % warp_lanes) - 1;
  sweep(scores, pools, [&](unsigned key, int pool) {
    const unsigned above_lanes = __ballot_sync(all_lanes, key > bar.key);
    const unsigned equal_lanes = __ballot_sync(all_lanes, key == bar.key);
    const int ties = equal + __popc(equal_lanes & earlier_lanes);
    if (key > bar.key || (key == bar.key && ties < bar.ties)) {
      const int rank = above + __popc(above_lanes & earlier_lanes) + min(ties, bar.ties);
#pragma unroll 1
      for (int i = 0; i < job.pool; ++i) out[rank * job.pool + i] = path.slot(pool * job.pool + i);
    }
    above += __popc(above_lanes);
    equal += __popc(equal_lanes);
  });
}

}  // namespace

void launch_choice(Launcher& launcher, const IndexJob& job) {
  launcher(choose_pools, job.turn_tokens, choice_threads, job);
}

}  // namespace spw::cuda
