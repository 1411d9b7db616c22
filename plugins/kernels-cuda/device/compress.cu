// Makes the entries of compressed attention. All tokens are read from their slots, so an entry is
// the same however they were divided into passes.
#include "index_jobs.hpp"
#include "spillway/compressed_operations.h"
#include "warp_vector.cuh"

namespace spw::cuda {
namespace {

constexpr int input_threads = 3 * warp_lanes;
constexpr int most_terms = 2 * SPW_MOST_COMPRESSED;
constexpr int entry_threads = most_terms;

// A block takes a token. Its warps store the values, store the gates, and clear its slot
// among the entries and its row of the output.
__global__ void __launch_bounds__(input_threads)
    store_pool_inputs(const __grid_constant__ CompressJob job) {
  admit_next_kernel();
  const int token = blockIdx.x;
  const int warp = threadIdx.x / warp_lanes;
  const spw_segment segment = segment_of_token(job, token);
  const int own_slot = segment.first_slot + token - segment.first_token;
  char* slot = warp < 2 ? slot_address(job, segment, own_slot)
                        : slot_address(job.entries, segment, own_slot);
  await_earlier_kernels();
  if (warp < 2) {
    const WarpVector inputs{warp == 0 ? job.values[token] : job.gates[token], job.width};
    return inputs.store_cached(slot + warp * (job.slot_bytes / 2));
  }
  for (int at = threadIdx.x % warp_lanes; at < job.entries.slot_bytes / 16; at += warp_lanes) {
    reinterpret_cast<uint4*>(slot)[at] = {};
  }
  if (job.out.data != nullptr)
    WarpVector{job.out[token], job.size}.for_each([](float& x, int) { x = 0; });
}

// A block takes a token that ends a pool, and a thread a column.
__global__ void __launch_bounds__(entry_threads)
    make_entries(const __grid_constant__ CompressJob job) {
  __shared__ const char* slots[most_terms];
  __shared__ float elements[most_head_size];
  admit_next_kernel();
  const int token = blockIdx.x;
  const int own = threadIdx.x;
  const int pool = job.entries.pool;
  const spw_segment segment = segment_of_token(job, token);
  const int end = segment.first_slot + token - segment.first_token + 1;
  if (end % pool != 0) return await_earlier_kernels();
  const int first = end - pool;
  const int earlier = job.width > job.size && first > 0 ? pool : 0;  // terms of the pool before
  if (own < earlier + pool) slots[own] = slot_address(job, segment, first - earlier + own);
  __syncthreads();
  await_earlier_kernels();

  for (int at = own; at < job.size; at += entry_threads) {
    const auto column = [&](int term) { return term < earlier ? at : job.width - job.size + at; };
    const auto element = [&](int term, int part) {
      const char* vector = slots[term] + part * (job.slot_bytes / 2);
      return cached_element(vector, column(term)) * cached_scale(vector, job.width);
    };
    const auto logit = [&](int term) {
      return element(term, 1) + job.bias[(term & (pool - 1)) * job.width + column(term)];
    };
    elements[at] = pooled(earlier + pool, logit, [&](int term) { return element(term, 0); });
  }
  __syncthreads();
  if (own >= warp_lanes) return;
  const WarpVector entry{elements, job.size};
  entry.normalise(job.norm, job.epsilon);
  if (job.out.data != nullptr) WarpVector{job.out[token], job.size}.load(elements);
  entry.rotate_end(job.rotary, *job.positions[token] - (pool - 1));
  entry.store_cached(entry_address(job.entries, segment, first / pool));
}

}  // namespace

void launch(Launcher& launcher, const CompressJob& job) {
  launcher(store_pool_inputs, job.tokens, input_threads, job);
  launcher(make_entries, job.tokens, entry_threads, job);
}

}  // namespace spw::cuda
