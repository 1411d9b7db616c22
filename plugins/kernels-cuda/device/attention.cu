// Attention's steps around the tensor-core kernel, and a plain kernel for the other head sizes.
#include <algorithm>

#include "cache.cuh"
#include "spillway/plugin.hpp"

namespace spw::cuda {
namespace {

constexpr int head_warps = 4;
// What a warp of the plain kernel writes of a head.
constexpr int slice_size = 256;

// A head spread over a warp. Lane l holds pairs l, l + 32 and so on, and zeros beyond the end.
template <int Pairs>
struct Head {
  __device__ explicit Head(const AttentionJob& job) : size(job.head_size) {
#pragma unroll
    for (int j = 0; j < Pairs; ++j) {
      const int pair = j * warp_lanes + threadIdx.x % warp_lanes;
      const bool halves = job.rotary_halves && pair < job.rotary_pairs;
      places[2 * j] = halves ? pair : 2 * pair;
      places[2 * j + 1] = halves ? pair + job.rotary_pairs : 2 * pair + 1;
    }
  }

  // Calls `visit(value, its index in the head)`.
  template <class Visitor>
  __device__ __forceinline__ void for_each(Visitor visit) {
#pragma unroll
    for (int i = 0; i < 2 * Pairs; ++i) {
      if (places[i] < size) visit(values[i], places[i]);
    }
  }

  __device__ void normalise(const float* factors, float epsilon) {
    float sum = 0;
    for_each([&](float value, int) { sum += value * value; });
    const float norm = rsqrtf(lane_sum(sum) / size + epsilon);
    for_each([&](float& value, int at) { value *= norm * factors[at]; });
  }

  __device__ void rotate(const float2 (&rotations)[Pairs]) {
#pragma unroll
    for (int j = 0; j < Pairs; ++j) {
      const float a = values[2 * j];
      const float b = values[2 * j + 1];
      values[2 * j] = a * rotations[j].x - b * rotations[j].y;
      values[2 * j + 1] = a * rotations[j].y + b * rotations[j].x;
    }
  }

  // Returns the scale. For 16 bits it is a power of two, which adds no rounding.
  __device__ float store(void* out, bool eight_bits) {
    unsigned largest = 0;
    for_each([&](float value, int) { largest = max(largest, magnitude_bits(value)); });
    largest = lane_max(largest);
    float scale = eight_bits ? __uint_as_float(largest) / 127
                             : __uint_as_float(largest & 0x7f800000U) * 0x1p-10F;
    if (scale < least_scale) scale = least_scale;
    const float inverse = 1 / scale;
    for_each([&](float value, int at) {
      if (eight_bits) {
        static_cast<int8_t*>(out)[at] = __float2int_rn(value * inverse);
      } else {
        static_cast<__half*>(out)[at] = __float2half(value * inverse);
      }
    });
    return scale;
  }

  int size;
  int places[2 * Pairs];
  float values[2 * Pairs] = {};
};

// The cosine and sine, times `gain`. A float has too few digits for the angle at a late position.
__device__ __forceinline__ float2 rotation_at(int position, float frequency, float gain) {
  const double turns = position * static_cast<double>(frequency) * 0.15915494309189535;
  float2 result;
  sincospif(2 * static_cast<float>(turns - rint(turns)), &result.y, &result.x);
  return {result.x * gain, result.y * gain};
}

// The query heads, and then the parts of a slot that are to be filled.
__host__ __device__ inline int heads_to_prepare(const AttentionJob& job) {
  return job.heads + (job.key.data != nullptr ? 2 * job.kv_heads : 0);
}

// Normalises and rotates queries and keys, and fills the slots. A warp takes one head at a time.
template <int Pairs>
__global__ void __launch_bounds__(head_warps* warp_lanes) prepare_heads(const AttentionJob job) {
  admit_next_kernel();
  const int token = blockIdx.x;
  const int lane = threadIdx.x % warp_lanes;
  const spw_segment segment = segment_of_token(job, token);
  char* slot = slot_address(job, segment, segment.first_slot + token - segment.first_token);
  float2 rotations[Pairs];
#pragma unroll
  for (int j = 0; j < Pairs; ++j) {
    const int pair = j * warp_lanes + lane;
    rotations[j] = pair < job.rotary_pairs
                       ? rotation_at(*job.positions[token], job.frequencies[pair], job.rotary_gain)
                       : float2{1, 0};
  }
  Head<Pairs> head(job);
  await_earlier_kernels();

  for (int index = blockIdx.y * head_warps + threadIdx.x / warp_lanes;
       index < heads_to_prepare(job); index += gridDim.y * head_warps) {
    const int part = index - job.heads;
    float* source = part < 0 ? query_head(job, token, index)
                    : part < job.kv_heads
                        ? job.key[token] + part * job.head_size
                        : job.value[token] + (part - job.kv_heads) * job.head_size;
    head.for_each([&](float& value, int at) { value = source[at]; });
    if (part < job.kv_heads) {
      const float* norm = part < 0 ? job.query_norm : job.key_norm;
      if (norm != nullptr) head.normalise(norm, job.epsilon);
      head.rotate(rotations);
    }
    if (part >= 0) {
      const float scale = head.store(slot + part_offset(job, part), job.eight_bits);
      if (lane == 0) *reinterpret_cast<float*>(slot + scale_offset(job, part)) = scale;
    } else if (job.half_queries != nullptr) {
      const int64_t row = int64_t{token} * job.heads + index;
      const float scale = head.store(job.half_queries + row * job.head_size, false);
      if (lane == 0) job.query_scales[row] = scale * job.scale * log2_e;
    } else {
      head.for_each([&](float value, int at) { source[at] = value; });
    }
  }
}

// A warp takes a query head. Its lanes score 32 slots, and then share the elements of the values.
__global__ void __launch_bounds__(head_warps* warp_lanes) attend_plainly(const AttentionJob job) {
  admit_next_kernel();
  await_earlier_kernels();
  const int token = blockIdx.x;
  const int head = blockIdx.y * head_warps + threadIdx.x / warp_lanes;
  if (head >= job.heads) return;
  const int lane = threadIdx.x % warp_lanes;
  const int key_part = head / (job.heads / job.kv_heads);
  const int value_part = job.kv_heads + key_part;
  const spw_segment segment = segment_of_token(job, token);
  const int i = token - segment.first_token;
  const float* query = query_head(job, token, head);
  const auto element = [&](const char* slot, int part, int at) -> float {
    const char* start = slot + part_offset(job, part);
    if (job.eight_bits) return reinterpret_cast<const int8_t*>(start)[at];
    return __half2float(reinterpret_cast<const __half*>(start)[at]);
  };
  const auto scale = [&](const char* slot, int part) {
    return *reinterpret_cast<const float*>(slot + scale_offset(job, part));
  };

  float top = -FLT_MAX;
  float total = 0;
  float sums[slice_size / warp_lanes] = {};
  const int oldest = oldest_slot(job, segment, i);
  for (int first = oldest - oldest % warp_lanes; first <= segment.first_slot + i;
       first += warp_lanes) {
    const unsigned seen = seen_slots(job, segment, i, oldest, first);
    const char* slots = slot_address(job, segment, first);
    float score = -INFINITY;
    if (seen >> lane & 1) {
      const char* slot = slots + lane * job.slot_bytes;
      float dot = 0;
      for (int at = 0; at < job.head_size; ++at) dot += query[at] * element(slot, key_part, at);
      score = dot * scale(slot, key_part) * job.scale;
    }
    const float new_top = max(top, lane_max(score));
    const float fade = expf(top - new_top);
    const float weight = expf(score - new_top);
    top = new_top;
    total = total * fade + lane_sum(weight);
#pragma unroll
    for (float& sum : sums) sum *= fade;
    for (unsigned rest = seen; rest != 0; rest &= rest - 1) {
      const int entry = __ffs(rest) - 1;
      const char* slot = slots + entry * job.slot_bytes;
      const float factor = __shfl_sync(all_lanes, weight, entry) * scale(slot, value_part);
#pragma unroll
      for (int j = 0; j < slice_size / warp_lanes; ++j) {
        const int at = blockIdx.z * slice_size + j * warp_lanes + lane;
        if (at < job.head_size) sums[j] += factor * element(slot, value_part, at);
      }
    }
  }
  total += sink_weight(job, head, top * log2_e);
#pragma unroll
  for (int j = 0; j < slice_size / warp_lanes; ++j) {
    const int at = blockIdx.z * slice_size + j * warp_lanes + lane;
    if (at >= job.head_size) break;
    const float gate = job.gated ? output_gate(job, token, head, at) : 1;
    job.out[token][head * job.head_size + at] = sums[j] / total * gate;
  }
}

// A block takes a query head, and a thread one element of it.
__global__ void __launch_bounds__(most_flash_size) join_splits(const AttentionJob job) {
  static_assert(most_splits == 2 * warp_lanes);
  admit_next_kernel();
  const int64_t row = (int64_t{blockIdx.x} * job.heads + blockIdx.y) * job.splits;
  const int lane = threadIdx.x % warp_lanes;
  const int at = min(static_cast<int>(threadIdx.x), job.head_size - 1);
  if (job.sinks != nullptr) prefetch_line(job.sinks + blockIdx.y);
  await_earlier_kernels();
  const auto sums_of = [&](int split) {
    return split < job.splits ? job.partial_sums[row + split] : float2{-FLT_MAX, 0};
  };
  const float2 early = sums_of(lane);
  const float2 late = sums_of(lane + warp_lanes);
  constexpr int batch = 16;
  float parts[batch];
  const auto load_batch = [&](int first) {
#pragma unroll
    for (int i = 0; i < batch; ++i) {
      parts[i] =
          first + i < job.splits ? job.partial_outs[(row + first + i) * job.head_size + at] : 0;
    }
  };
  load_batch(0);
  const float gate = job.gated ? output_gate(job, blockIdx.x, blockIdx.y, at) : 1;
  const float top = lane_max(max(early.x, late.x));
  const float early_weight = exp2f(early.x - top);
  const float late_weight = exp2f(late.x - top);
  const float total =
      lane_sum(early_weight * early.y + late_weight * late.y) + sink_weight(job, blockIdx.y, top);
  float sum = 0;
  for (int first = 0; first < job.splits; first += batch) {
    if (first != 0) load_batch(first);
    const float weight = first < warp_lanes ? early_weight : late_weight;
#pragma unroll
    for (int i = 0; i < batch; ++i) sum += parts[i] * __shfl_sync(all_lanes, weight, first + i);
  }
  if (at == threadIdx.x) job.out[blockIdx.x][blockIdx.y * job.head_size + at] = sum / total * gate;
}

// Points the job's scratch at `base`, and returns its size.
uint64_t lay_out_scratch(const Gpu& gpu, AttentionJob& job, void* base) {
  const uint64_t rows = static_cast<uint64_t>(job.tokens) * job.heads;
  const uint64_t partial_rows = std::min(rows * most_splits, most_partial_rows(gpu, job.head_size));
  ScratchLayout layout(base);
  layout.take(job.half_queries, rows * job.head_size);
  layout.take(job.query_scales, rows);
  layout.take(job.partial_outs, partial_rows * job.head_size);
  layout.take(job.partial_sums, partial_rows);
  return layout.bytes();
}

}  // namespace

uint64_t attention_scratch_bytes(const Gpu& gpu, const AttentionJob& job) {
  AttentionJob copy = job;
  return lay_out_scratch(gpu, copy, nullptr);
}

void launch(Launcher& launcher, AttentionJob job, void* scratch) {
  const Gpu& gpu = launcher.gpu();
  const bool flash = flash_takes(job.head_size);
  if (flash) {
    lay_out_scratch(gpu, job, scratch);
    job.splits = flash_splits(gpu, job);
  }
  constexpr int threads = head_warps * warp_lanes;
  // With many tokens a warp takes several heads, and works out their angles once.
  const int block_heads = job.tokens > gpu.processors ? 4 * head_warps : head_warps;
  launcher(job.head_size <= 128   ? prepare_heads<2>
           : job.head_size <= 256 ? prepare_heads<4>
           : job.head_size <= 512 ? prepare_heads<8>
                                  : prepare_heads<most_head_size / 2 / warp_lanes>,
           dim3(job.tokens, units_for(heads_to_prepare(job), block_heads)), threads, job);
  if (!flash) {
    launcher(
        attend_plainly,
        dim3(job.tokens, units_for(job.heads, head_warps), units_for(job.head_size, slice_size)),
        threads, job);
    return;
  }
  launch_flash(launcher, job);
  if (job.splits == 1) return;
  launcher(join_splits, dim3(job.tokens, job.heads), round_up(job.head_size, warp_lanes), job);
}

}  // namespace spw::cuda
