// The steps before and after attention's sums, and which kernel works those out.
#include <algorithm>

#include "slot_list.cuh"
#include "spillway/plugin.hpp"
#include "warp_vector.cuh"

namespace spw::cuda {
namespace {

constexpr int head_warps = 4;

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

  // Returns the scale.
  __device__ float store(void* out, bool eight_bits) {
    unsigned largest = 0;
    for_each([&](float value, int) { largest = max(largest, magnitude_bits(value)); });
    largest = lane_max(largest);
    float scale = eight_bits ? __uint_as_float(largest) / 127 : half_scale(largest);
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

// The query heads, and then the parts of a slot that are to be filled.
__host__ __device__ inline int heads_to_prepare(const AttentionJob& job) {
  return job.heads + (job.key.data != nullptr ? 2 * job.kv_heads : 0);
}

__device__ __forceinline__ float query_growth(const AttentionJob& job, int token) {
  if (job.query_growth == 0) return 1;
  return fmaf(job.query_growth, log1pf(*job.positions[token] / job.growth_period), 1);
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
  const float growth = query_growth(job, token);
  Head<Pairs> head(job);
  await_earlier_kernels();

  for (int index = blockIdx.y * head_warps + threadIdx.x / warp_lanes;
       index < heads_to_prepare(job); index += gridDim.y * head_warps) {
    const int part = index - job.heads;
    float* source = part < 0 ? query_head(job, token, index)
                    : part < job.kv_heads
                        ? job.key[token] + part * job.head_size
                        : job.value[token] + (part - job.kv_heads) * job.value_size;
    head.size = part < job.kv_heads ? job.head_size : job.value_size;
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
      if (lane == 0) job.query_scales[row] = scale * job.scale * log2_e * growth;
    } else {
      head.for_each([&](float value, int at) { source[at] = value * growth; });
    }
  }
}

__device__ __forceinline__ Rotary rotary_of_latents(const AttentionJob& job) {
  return {job.frequencies, job.rotary_pairs, job.rotary_gain, false};
}

// A token's first warp fills its slot, and each of the others prepares a query head.
__global__ void __launch_bounds__(head_warps* warp_lanes) prepare_latents(const AttentionJob job) {
  __shared__ float elements[most_head_size];
  admit_next_kernel();
  const int token = blockIdx.x;
  const int head = static_cast<int>(blockIdx.y * head_warps + threadIdx.x / warp_lanes) - 1;
  const int position = *job.positions[token];
  const Rotary rotary = rotary_of_latents(job);
  const spw_segment segment = segment_of_token(job, token);
  char* slot = slot_address(job, segment, segment.first_slot + token - segment.first_token);
  await_earlier_kernels();
  if (head >= job.heads) return;
  if (head >= 0) {
    if (job.normalises_queries) {
      const WarpVector query{query_head(job, token, head), job.head_size};
      const float norm = query.inverse_rms(job.epsilon);
      query.for_each([&](float& x, int) { x *= norm; });
    }
    return rotate_pairs(rotary_query(job, token, head), rotary, position);
  }
  const WarpVector key{elements, key_size(job)};
  key.load(job.key[token]);
  WarpVector{elements, job.head_size}.normalise(job.key_norm, job.epsilon);
  key.rotate_end(rotary, position);
  key.store_cached(slot);
}

// The output of compressed attention. A warp takes a head.
__global__ void __launch_bounds__(head_warps* warp_lanes) turn_back(const AttentionJob job) {
  admit_next_kernel();
  const int head = blockIdx.y * head_warps + threadIdx.x / warp_lanes;
  const int position = *job.positions[blockIdx.x];
  await_earlier_kernels();
  if (head >= job.heads) return;
  const WarpVector out{job.out[blockIdx.x] + head * job.head_size, job.head_size};
  out.rotate_end(rotary_of_latents(job), -position);
}

// A block takes a query head, and a thread one element of it.
__global__ void __launch_bounds__(most_flash_size) join_splits(const AttentionJob job) {
  static_assert(most_splits == 2 * warp_lanes);
  admit_next_kernel();
  const int64_t row = (int64_t{blockIdx.x} * job.heads + blockIdx.y) * job.splits;
  const int lane = threadIdx.x % warp_lanes;
  const int at = min(static_cast<int>(threadIdx.x), job.value_size - 1);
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
          first + i < job.splits ? job.partial_outs[(row + first + i) * job.value_size + at] : 0;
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
  if (at == threadIdx.x) job.out[blockIdx.x][blockIdx.y * job.value_size + at] = sum / total * gate;
}

// Points the job's scratch at `base`, and returns its size.
uint64_t lay_out_scratch(const Gpu& gpu, AttentionJob& job, void* base) {
  const uint64_t rows = static_cast<uint64_t>(job.tokens) * job.heads;
  const uint64_t partial_rows = std::min(
      rows * most_splits, gathers(job) ? most_gathered_rows(gpu) : most_partial_rows(gpu, job));
  ScratchLayout layout(base);
  if (!gathers(job)) {
    layout.take(job.half_queries, rows * job.head_size);
    layout.take(job.query_scales, rows);
  }
  layout.take(job.partial_outs, partial_rows * job.value_size);
  layout.take(job.partial_sums, partial_rows);
  return layout.bytes();
}

void launch_preparation(Launcher& launcher, const AttentionJob& job) {
  constexpr int threads = head_warps * warp_lanes;
  if (job.latent) {
    const int warps = 1 + (job.rotary_pairs > 0 || job.normalises_queries ? job.heads : 0);
    launcher(prepare_latents, dim3(job.tokens, units_for(warps, head_warps)), threads, job);
    return;
  }
  // With many tokens a warp takes several heads, and works out their angles once.
  const int block_heads = job.tokens > launcher.gpu().processors ? 4 * head_warps : head_warps;
  launcher(job.head_size <= 128   ? prepare_heads<2>
           : job.head_size <= 256 ? prepare_heads<4>
           : job.head_size <= 512 ? prepare_heads<8>
                                  : prepare_heads<most_head_size / 2 / warp_lanes>,
           dim3(job.tokens, units_for(heads_to_prepare(job), block_heads)), threads, job);
}

void launch_on_tensor_cores(Launcher& launcher, AttentionJob job, void* scratch) {
  const Gpu& gpu = launcher.gpu();
  lay_out_scratch(gpu, job, scratch);
  job.splits = gathers(job) ? gathered_splits(gpu, job) : flash_splits(gpu, job);
  launch_preparation(launcher, job);
  (gathers(job) ? launch_gathered : launch_flash)(launcher, job);
  if (job.splits == 1) return;
  launcher(join_splits, dim3(job.tokens, job.heads), round_up(job.value_size, warp_lanes), job);
}

}  // namespace

uint64_t scratch_bytes(const Gpu& gpu, const AttentionJob& job) {
  AttentionJob copy = job;
  return lay_out_scratch(gpu, copy, nullptr);
}

void launch(Launcher& launcher, AttentionJob job, void* scratch) {
  if (gathers(job) ? gathered_takes(job) : flash_takes(job)) {
    launch_on_tensor_cores(launcher, job, scratch);
  } else {
    launch_preparation(launcher, job);
    launch_plain(launcher, job);
  }
  if (!job.compressed) return;
  launcher(turn_back, dim3(job.tokens, units_for(job.heads, head_warps)), head_warps * warp_lanes,
           job);
}

}  // namespace spw::cuda
