// Chooses the best of a token's scored items. A block takes a list. Three sweeps over the scores
// find the lowest one that is chosen, 11 bits at a time (radix select). One more counts what each
// warp will list, and the last lists it.
#include "index.cuh"

namespace spw::cuda {
namespace {

constexpr int choice_threads = 1024;
constexpr int choice_warps = choice_threads / warp_lanes;
constexpr int digit_bits = 11;
constexpr int digits = 1 << digit_bits;
static_assert(digits == 2 * choice_threads && choice_warps == warp_lanes);

// Ordered as the scores are, and never 0, which stands for an item that is not there.
__device__ __forceinline__ unsigned key_of_score(float score) {
  return ordered_bits(nan_lowest(score));
}

// Calls `visit(key, item)` for the warp's stretch of the items, in order and with all lanes.
template <class Keys, class Visitor>
__device__ __forceinline__ void sweep(int count, Keys key_of, Visitor visit) {
  constexpr int batch = 8;
  const int stretch = units_for(count, choice_threads) * warp_lanes;
  const int begin = threadIdx.x / warp_lanes * stretch;
  const int end = min(begin + stretch, count);
  const int lane = threadIdx.x % warp_lanes;
  for (int first = begin; first < end; first += batch * warp_lanes) {
    unsigned keys[batch];
#pragma unroll
    for (int i = 0; i < batch; ++i) keys[i] = key_of(min(first + i * warp_lanes + lane, end - 1));
#pragma unroll
    for (int i = 0; i < batch; ++i) {
      if (first + i * warp_lanes >= end) break;
      const int item = first + i * warp_lanes + lane;
      visit(item < end ? keys[i] : 0, item);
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
template <class Keys>
__device__ __forceinline__ Bar find_bar(int count, Keys key_of, int chosen) {
  __shared__ int counts[digits];
  __shared__ Bar found;
  const int upper = digits - 1 - 2 * threadIdx.x;  // of this thread's two digits
  Bar bar{0, chosen};
  if (threadIdx.x == 0) found = {0, 0};  // stays where there are too few items
  unsigned known = 0;                    // the bits of the bar's key so far
#pragma unroll 1
  for (int left = 32; left > 0; left -= digit_bits) {
    const int shift = max(left - digit_bits, 0);
    counts[upper] = counts[upper - 1] = 0;
    __syncthreads();
    sweep(count, key_of, [&](unsigned key, int) {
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

// Calls `list(rank, item)` for the `chosen` best items, which are ranked in their own order. The
// whole block calls this.
template <class Keys, class Lister>
__device__ __forceinline__ void list_best(int count, Keys key_of, int chosen, Lister list) {
  const Bar bar = find_bar(count, key_of, chosen);
  int above = 0;
  int equal = 0;
  sweep(count, key_of, [&](unsigned key, int) {
    above += key > bar.key;
    equal += key == bar.key;
  });
  // From here on they count the items before the 32 that the warp is at.
  above = __shfl_sync(all_lanes, sum_before(above), 0);
  equal = __shfl_sync(all_lanes, sum_before(equal), 0);
  const unsigned earlier_lanes = (1U << threadIdx.x % warp_lanes) - 1;
  sweep(count, key_of, [&](unsigned key, int item) {
    const unsigned above_lanes = __ballot_sync(all_lanes, key > bar.key);
    const unsigned equal_lanes = __ballot_sync(all_lanes, key == bar.key);
    const int ties = equal + __popc(equal_lanes & earlier_lanes);
    if (key > bar.key || (key == bar.key && ties < bar.ties)) {
      list(above + __popc(above_lanes & earlier_lanes) + min(ties, bar.ties), item);
    }
    above += __popc(above_lanes);
    equal += __popc(equal_lanes);
  });
}

// Lists the slots of the best pools, and of the places behind the scored ones.
__global__ void __launch_bounds__(choice_threads)
    choose_pools(const __grid_constant__ IndexJob job) {
  admit_next_kernel();
  const int token = job.first_token + blockIdx.x;
  const TokenPath path(job, token);
  const auto slot = [&](int place) { return place < path.length ? path.slot(place) : -1; };
  const int pools = path.scored_pools();
  const int budget = job.chosen_pools * job.pool;
  const int left_out = max(pools * job.pool - budget, 0);  // places of the path
  int32_t* out = job.out[token] + blockIdx.y * job.list_size;
  await_earlier_kernels();

  for (int at = (left_out > 0 ? budget : 0) + threadIdx.x; at < job.list_size;
       at += choice_threads) {
    out[at] = slot(at + left_out);
  }
  if (left_out == 0 || budget == 0) return;
  const float* scores = scores_of(job, token, blockIdx.y);
  list_best(
      pools, [&](int pool) { return key_of_score(scores[pool]); }, job.chosen_pools,
      [&](int rank, int pool) {
#pragma unroll 1
        for (int i = 0; i < job.pool; ++i) out[rank * job.pool + i] = slot(pool * job.pool + i);
      });
}

// Fills a list with the numbers below `count`, and then with -1.
__device__ __forceinline__ void list_all(int32_t* out, int size, int count) {
  for (int at = threadIdx.x; at < size; at += choice_threads) out[at] = at < count ? at : -1;
}

__global__ void __launch_bounds__(choice_threads)
    choose_entries(const __grid_constant__ IndexJob job) {
  admit_next_kernel();
  const int token = job.first_token + blockIdx.x;
  const int entries = TokenPath(job, token).scored_pools();
  int32_t* out = job.out[token];
  await_earlier_kernels();

  list_all(out, job.list_size, entries <= job.list_size ? entries : 0);
  if (entries <= job.list_size) return;
  const Candidates& candidates = job.candidates;
  const bool narrowed = candidates.count > 0 && !candidates.picked_here;
  const int block = min(candidates.block, entries);
  const int items = narrowed ? min(candidates.count, units_for(entries, block)) * block : entries;
  // Negative where the row of candidates has ended.
  const auto entry_of = [&](int item) {
    return narrowed ? candidates.rows[token][item / block] * block + item % block : item;
  };
  const float* scores = scores_of(job, token);
  const auto key_of = [&](int item) {
    const int entry = entry_of(item);
    return entry >= 0 && entry < entries ? key_of_score(scores[entry]) : 0;
  };
  list_best(items, key_of, job.list_size, [&](int rank, int item) { out[rank] = entry_of(item); });
}

// Lists the blocks with the best entries, and the last block.
__global__ void __launch_bounds__(choice_threads)
    pick_candidates(const __grid_constant__ IndexJob job) {
  admit_next_kernel();
  const int token = job.first_token + blockIdx.x;
  const Candidates& candidates = job.candidates;
  const int blocks = units_for(int64_t{TokenPath(job, token).scored_pools()}, candidates.block);
  int32_t* out = candidates.rows[token];
  await_earlier_kernels();

  if (blocks <= candidates.count) return list_all(out, candidates.count, blocks);
  if (threadIdx.x == 0) out[candidates.count - 1] = blocks - 1;
  const float* scores = scores_of(job, token);
  const auto key_of = [&](int block) {
    float top = -INFINITY;
    for (int i = 0; i < candidates.block; ++i) top = max(top, scores[block * candidates.block + i]);
    return key_of_score(top);
  };
  list_best(blocks - 1, key_of, candidates.count - 1,
            [&](int rank, int block) { out[rank] = block; });
}

}  // namespace

void launch_choice(Launcher& launcher, const IndexJob& job) {
  launcher(job.kind == IndexKind::entries ? choose_entries : choose_pools,
           dim3(job.turn_tokens, job.lists()), choice_threads, job);
  if (job.candidates.picked_here) launcher(pick_candidates, job.turn_tokens, choice_threads, job);
}

}  // namespace spw::cuda
