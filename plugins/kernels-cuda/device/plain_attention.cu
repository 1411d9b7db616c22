// Attention for the sizes that the tensor-core kernels do not take.
#include "slot_list.cuh"

namespace spw::cuda {
namespace {

constexpr int head_warps = 4;

// A warp takes a query head. Its lanes score 32 slots, and then each sums `Sums` elements of the
// values. It has read all of the query before it writes.
template <int Sums>
__global__ void __launch_bounds__(head_warps* warp_lanes)
    attend_plainly(const __grid_constant__ AttentionJob job) {
  admit_next_kernel();
  await_earlier_kernels();
  const int token = blockIdx.x;
  const int head = blockIdx.y * head_warps + threadIdx.x / warp_lanes;
  if (head >= job.heads) return;
  const int lane = threadIdx.x % warp_lanes;
  const int kv_head = head / (job.heads / job.kv_heads);
  const SlotPart key(job, kv_head);
  const SlotPart value(job, job.kv_heads + kv_head);
  const SlotList list = slot_list(job, token, kv_head);
  const float* query = query_head(job, token, head);
  const auto element = [&](const char* start, int at) -> float {
    if (job.eight_bits) return reinterpret_cast<const int8_t*>(start)[at];
    return __half2float(reinterpret_cast<const __half*>(start)[at]);
  };

  float top = -FLT_MAX;
  float total = 0;
  float sums[Sums] = {};
  for (int first = list.oldest; first < list.end; first += warp_lanes) {
    const char* own = list.address(job, first + lane);
    float score = -INFINITY;
    if (own != nullptr) {
      float dot = 0;
      for (int at = 0; at < job.head_size; ++at) dot += query[at] * element(own + key.start, at);
      for (int at = job.head_size; at < key_size(job); ++at) {
        dot += rotary_query(job, token, head)[at - job.head_size] * element(own + key.start, at);
      }
      score = dot * key.scale(own) * job.scale;
    }
    const float new_top = max(top, lane_max(score));
    const float fade = expf(top - new_top);
    const float weight = expf(score - new_top);
    top = new_top;
    total = total * fade + lane_sum(weight);
#pragma unroll
    for (float& sum : sums) sum *= fade;
    for (unsigned rest = __ballot_sync(all_lanes, own != nullptr); rest != 0; rest &= rest - 1) {
      const int entry = __ffs(rest) - 1;
      const auto* slot = reinterpret_cast<const char*>(
          __shfl_sync(all_lanes, reinterpret_cast<unsigned long long>(own), entry));
      const float factor = __shfl_sync(all_lanes, weight, entry) * value.scale(slot);
#pragma unroll
      for (int j = 0; j < Sums; ++j) {
        const int at = j * warp_lanes + lane;
        if (at < job.value_size) sums[j] += factor * element(slot + value.start, at);
      }
    }
  }
  total += sink_weight(job, head, top * log2_e);
  __syncwarp();
#pragma unroll
  for (int j = 0; j < Sums; ++j) {
    const int at = j * warp_lanes + lane;
    if (at >= job.value_size) break;
    const float gate = job.gated ? output_gate(job, token, head, at) : 1;
    job.out[token][head * job.value_size + at] = sums[j] / total * gate;
  }
}

}  // namespace

void launch_plain(Launcher& launcher, const AttentionJob& job) {
  constexpr int few_sums = 8;
  launcher(job.value_size <= few_sums * warp_lanes ? attend_plainly<few_sums>
                                                   : attend_plainly<most_head_size / warp_lanes>,
           dim3(job.tokens, units_for(job.heads, head_warps)), head_warps * warp_lanes, job);
}

}  // namespace spw::cuda
