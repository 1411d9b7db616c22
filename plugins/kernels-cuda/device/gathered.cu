// Latent and compressed attention, and attention with a selection, on the tensor cores.
//
// A block takes one token, and its rows are query heads that share their keys. It gathers the slots
// that the token sees, 16 at a time, and zeros in place of any other. Four warps share the columns
// of each strip of 16 rows, so that both the queries and the output fit in registers, and add up
// their parts of the scores in shared memory. Scales, the softmax and splits are as in flash.cu.
#include <algorithm>

#include "slot_list.cuh"
#include "tensor_cores.cuh"

namespace spw::cuda {
namespace {

constexpr int sides = 4;
constexpr int strip_rows = 16;
constexpr int step_slots = 16;
constexpr int batch_slots = sides * warp_lanes;  // whose addresses are looked up at once
constexpr int processor_strips = 4;              // that keep a processor busy

// The widths are padded sizes. A latent's value is the start of its key.
template <int KeyWidth, int ValueWidth, bool Latent>
struct GatheredTiles {
  static constexpr bool latent = Latent;
  static constexpr int strips = Latent ? 2 : 1;
  static constexpr int threads = strips * sides * warp_lanes;
  static constexpr int key_chunks = KeyWidth / 8;
  static constexpr int value_chunks = ValueWidth / 8;
  static constexpr int first_value_chunk = Latent ? 0 : key_chunks;
  static constexpr int slot_threads = threads / step_slots;

  // Calls `visit(its place, its index in the part)` for this thread's chunks of a key or a value.
  template <int First, int Chunks, class Visitor>
  __device__ __forceinline__ void for_own(int turn, Visitor visit) {
#pragma unroll
    for (int first = 0; first < Chunks; first += slot_threads) {
      const int chunk = first + threadIdx.x % slot_threads;
      if (chunk < Chunks) visit(&slots[turn][threadIdx.x / slot_threads][First + chunk], chunk);
    }
  }

  // Starts to load a step of the batch.
  __device__ __forceinline__ void fetch(const AttentionJob& job, int step) {
    const char* slot = addresses[step * step_slots + threadIdx.x / slot_threads];
    const int present_chunks = slot != nullptr ? key_size(job) / 8 : 0;
    const auto copier = [&](int part) {
      const char* from = slot + SlotPart(job, part).start;
      return [&job, from, present_chunks](uint4* to, int chunk) {
        const bool present = chunk < present_chunks;
        if (!Latent && job.eight_bits) {
          start_copy<uint2>(to, present ? from + chunk * 8 : job.pages.data, present);
        } else {
          start_copy<uint4>(to, present ? from + chunk * 16 : job.pages.data, present);
        }
      };
    };
    for_own<0, key_chunks>(step % 2, copier(kv_head));
    if constexpr (!Latent)
      for_own<key_chunks, value_chunks>(step % 2, copier(job.kv_heads + kv_head));
  }

  // The whole block calls this. After it, the step before is no longer read.
  __device__ __forceinline__ void finish_fetch(const AttentionJob& job, int step) {
    finish_copies();
    if constexpr (!Latent) {
      static_assert(key_chunks % slot_threads == 0);
      if (job.eight_bits) {
        for_own<0, key_chunks + value_chunks>(step % 2, [](uint4* at, int) { widen_bytes(at); });
      }
    }
    __syncthreads();
  }

  // F16 in chunks of 8. One more in a row makes 8 rows of one column use all the banks.
  uint4 slots[2][step_slots][key_chunks + (Latent ? 0 : value_chunks) + 1];
  float4 score_parts[strips][sides][2][warp_lanes];
  const char* addresses[batch_slots];
  float key_scales[batch_slots];
  float value_logs[batch_slots];  // of the values' scales; -infinity hides a slot
  float value_inverses[batch_slots];

  // What the block works on. There is no room for it in the registers.
  SlotList list;  // up to the end of the split
  int kv_head;
  int first_head;
  int last_head;  // that shares the KV head
};

// One warp's side of a strip. A lane holds rows lane / 4 and lane / 4 + 8, which are its `own` 0
// and 1, and in each 8 columns the two from lane % 4 * 2.
template <class Tiles>
struct StripSide {
  static constexpr int key_steps = Tiles::key_chunks / sides / 2;
  static constexpr int value_steps = Tiles::value_chunks / sides / 2;

  __device__ static int lane() { return threadIdx.x % warp_lanes; }
  __device__ static int side() { return threadIdx.x / warp_lanes % sides; }
  __device__ static int strip() { return threadIdx.x / warp_lanes / sides; }
  __device__ static int row(int own) { return strip() * strip_rows + own * 8 + lane() / 4; }

  // Each side rounds its columns with a scale of its own.
  __device__ __forceinline__ void load_query(const AttentionJob& job, int own, int token,
                                             int head) {
    const float* query = query_head(job, token, head);
    const float* rotary = Tiles::latent ? rotary_query(job, token, head) : nullptr;
    float x[4 * key_steps];
    unsigned largest = 0;
#pragma unroll
    for (int i = 0; i < 4 * key_steps; ++i) {
      const int at = side() * key_steps * 16 + i / 2 * 8 + lane() % 4 * 2 + i % 2;
      const float* from =
          !Tiles::latent || at < job.head_size ? query + at : rotary + (at - job.head_size);
      x[i] = at < key_size(job) ? *from : 0;
      largest = max(largest, magnitude_bits(x[i]));
    }
    const float scale = half_scale(lane_max<4>(largest));
    const float inverse = 1 / scale;
#pragma unroll
    for (int i = 0; i < 2 * key_steps; ++i) {
      queries[i / 2][i % 2 * 2 + own] = half_pair(x[2 * i] * inverse, x[2 * i + 1] * inverse);
    }
    query_scales[own] = scale * job.scale * log2_e;
  }

  __device__ __forceinline__ void multiply_keys(Tiles& tiles, int step) {
    float dots[2][4] = {};
    const unsigned first = shared_address(&tiles.slots[step % 2][lane() % 8 + lane() / 16 * 8]
                                                      [side() * key_steps * 2 + lane() / 8 % 2]);
#pragma unroll
    for (int k = 0; k < key_steps; ++k) {
      unsigned keys[4];
      load_matrices(keys, first + k * 32);
      multiply_add(dots[0], queries[k], keys[0], keys[1]);
      multiply_add(dots[1], queries[k], keys[2], keys[3]);
    }
#pragma unroll
    for (int n = 0; n < 2; ++n) {
      tiles.score_parts[strip()][side()][n][lane()] = {
          dots[n][0] * query_scales[0], dots[n][1] * query_scales[0], dots[n][2] * query_scales[1],
          dots[n][3] * query_scales[1]};
    }
  }

  // The entry of the batch that scores[n][i] belongs to.
  __device__ static int entry(int step, int n, int i) {
    return step * step_slots + n * 8 + lane() % 4 * 2 + i % 2;
  }

  // All sides add in the same order, and so agree on every weight.
  __device__ __forceinline__ void join_scores(const Tiles& tiles, int step) {
#pragma unroll
    for (int n = 0; n < 2; ++n) {
      float dots[4] = {};
#pragma unroll
      for (int other = 0; other < sides; ++other) {
        const float4 part = tiles.score_parts[strip()][other][n][lane()];
        dots[0] += part.x, dots[1] += part.y, dots[2] += part.z, dots[3] += part.w;
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int at = entry(step, n, i);
        scores[n][i] = fmaf(dots[i], tiles.key_scales[at], tiles.value_logs[at]);
      }
    }
  }

  // A row's reference moves only once some weight would pass 2^`headroom`.
  __device__ __forceinline__ void raise_top(int own) {
    constexpr float headroom = 6;
    const float largest = max(max(scores[0][2 * own], scores[0][2 * own + 1]),
                              max(scores[1][2 * own], scores[1][2 * own + 1]));
    if (!__any_sync(all_lanes, largest > tops[own] + headroom)) return;
    const float top = max(tops[own], lane_max<4>(largest));
    const float fade = quick_exp2(tops[own] - top);
    tops[own] = top;
    totals[own] *= fade;
#pragma unroll
    for (int i = 0; i < 4 * value_steps; ++i) outs[i / 2][2 * own + i % 2] *= fade;
  }

  __device__ __forceinline__ void multiply_values(const Tiles& tiles, int step) {
    raise_top(0);
    raise_top(1);
    unsigned weights[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int own = i % 2;
      const float first = quick_exp2(scores[i / 2][2 * own] - tops[own]);
      const float second = quick_exp2(scores[i / 2][2 * own + 1] - tops[own]);
      const float* inverses = tiles.value_inverses + entry(step, i / 2, 0);
      totals[own] = fmaf(first, inverses[0], fmaf(second, inverses[1], totals[own]));
      weights[i] = half_pair(first, second);
    }
    const int chunk = Tiles::first_value_chunk + side() * value_steps * 2 + lane() / 16;
    const unsigned start = shared_address(&tiles.slots[step % 2][lane() % 16][chunk]);
#pragma unroll
    for (int n = 0; n < value_steps; ++n) {
      unsigned values[4];
      load_matrices<true>(values, start + n * 32);
      multiply_add(outs[2 * n], weights, values[0], values[1]);
      multiply_add(outs[2 * n + 1], weights, values[2], values[3]);
    }
  }

  __device__ __forceinline__ void store(const AttentionJob& job, int own, int token, int head,
                                        float total) const {
    const int first = side() * value_steps * 16 + lane() % 4 * 2;
    const bool whole = job.splits == 1;
    const int64_t partial = (int64_t{token} * job.heads + head) * job.splits + blockIdx.y;
    if (!whole && first == 0) job.partial_sums[partial] = {tops[own], total};
    float* to =
        whole ? job.out[token] + head * job.head_size : job.partial_outs + partial * job.head_size;
    const float factor = whole ? 1 / (total + sink_weight(job, head, tops[own])) : 1;
#pragma unroll
    for (int n = 0; n < 2 * value_steps; ++n) {
      const int at = first + n * 8;
      if (at >= job.head_size) break;
      float2 two = {outs[n][2 * own] * factor, outs[n][2 * own + 1] * factor};
      if (!Tiles::latent && whole && job.gated) {
        two.x *= output_gate(job, token, head, at);
        two.y *= output_gate(job, token, head, at + 1);
      }
      store_two(to + at, two);
    }
  }

  unsigned queries[key_steps][4];
  float outs[2 * value_steps][4] = {};
  float scores[2][4];
  float query_scales[2];
  float tops[2] = {-FLT_MAX, -FLT_MAX};
  float totals[2] = {};
};

// Looks up the entries from `first`, and starts to load the first step. The whole block calls this.
template <class Tiles>
__device__ __forceinline__ void start_batch(const AttentionJob& job, Tiles& tiles, int first) {
  const int own = threadIdx.x;
  const char* slot = own < batch_slots ? tiles.list.address(job, first + own) : nullptr;
  __syncthreads();
  if (own < batch_slots) tiles.addresses[own] = slot;
  __syncthreads();
  tiles.fetch(job, 0);
  if (own >= batch_slots) return;
  const auto scale = [&](int part) {
    return slot != nullptr ? SlotPart(job, part).scale(slot) : 0;
  };
  const float value_scale = scale(job.kv_heads + tiles.kv_head);
  tiles.key_scales[own] = scale(tiles.kv_head);
  tiles.value_logs[own] = log2f(value_scale);
  tiles.value_inverses[own] = 1 / max(value_scale, least_scale);
}

// The grid is tokens, KV heads and runs of rows, by splits. Late tokens see most, and go first.
template <class Tiles>
__global__ void __launch_bounds__(Tiles::threads, processor_strips / Tiles::strips)
    attend_gathered(const __grid_constant__ AttentionJob job) {
  using Warp = StripSide<Tiles>;
  constexpr int block_rows = Tiles::strips * strip_rows;
  __shared__ Tiles tiles;
  admit_next_kernel();
  const int sharing = job.heads / job.kv_heads;
  const unsigned runs = units_for(sharing, block_rows);
  const int kv_head = blockIdx.x / runs % job.kv_heads;
  const SlotList list = slot_list(job, job.tokens - 1 - blockIdx.x / runs / job.kv_heads, kv_head);
  const int split_slots = units_for(units_for(list.end, step_slots), job.splits) * step_slots;
  const int begin = blockIdx.y * split_slots;
  if (threadIdx.x == 0) {
    tiles.list = list;
    tiles.list.end = min(begin + split_slots, list.end);
    tiles.kv_head = kv_head;
    tiles.first_head = kv_head * sharing + blockIdx.x % runs * block_rows;
    tiles.last_head = (kv_head + 1) * sharing - 1;
  }
  __syncthreads();
  await_earlier_kernels();

  // The output may replace the queries, which only this block reads unless the slots are split.
  Warp warp;
#pragma unroll
  for (int own = 0; own < 2; ++own) {
    warp.load_query(job, own, list.token, min(tiles.first_head + Warp::row(own), tiles.last_head));
  }
  for (int first = begin; first < tiles.list.end; first += step_slots) {
    const int step = (first - begin) % batch_slots / step_slots;
    if (step == 0) start_batch(job, tiles, first);
    tiles.finish_fetch(job, step);
    if (step + 1 < batch_slots / step_slots && first + step_slots < tiles.list.end) {
      tiles.fetch(job, step + 1);
    }
    warp.multiply_keys(tiles, step);
    __syncthreads();
    warp.join_scores(tiles, step);
    warp.multiply_values(tiles, step);
  }
#pragma unroll
  for (int own = 0; own < 2; ++own) {
    const float total = lane_sum<4>(warp.totals[own]);
    const int head = tiles.first_head + Warp::row(own);
    if (head <= tiles.last_head) warp.store(job, own, tiles.list.token, head, total);
  }
}

struct GatheredKernel {
  void (*function)(AttentionJob);
  int strips;

  unsigned blocks(const AttentionJob& job) const {
    return job.tokens * job.kv_heads * units_for(job.heads / job.kv_heads, strips * strip_rows);
  }
};

template <int KeyWidth, int ValueWidth, bool Latent>
GatheredKernel gathered_kernel() {
  using Tiles = GatheredTiles<KeyWidth, ValueWidth, Latent>;
  return {attend_gathered<Tiles>, Tiles::strips};
}

// Without a function where there is none.
GatheredKernel choose_kernel(const AttentionJob& job) {
  const int size = key_size(job);
  if (size % 8 != 0 || size > (job.latent ? 576 : 256) || job.head_size > most_flash_size ||
      job.value_size != job.head_size) {
    return {};
  }
  if (!job.latent) {
    return size <= 128 ? gathered_kernel<128, 128, false>() : gathered_kernel<256, 256, false>();
  }
  return size <= 128   ? gathered_kernel<128, 128, true>()
         : size <= 512 ? gathered_kernel<512, 512, true>()
                       : gathered_kernel<576, 512, true>();
}

}  // namespace

bool gathered_takes(const AttentionJob& job) { return choose_kernel(job).function != nullptr; }

int gathered_splits(const Gpu& gpu, const AttentionJob& job) {
  const GatheredKernel kernel = choose_kernel(job);
  const unsigned steps = units_for(std::max(list_end(job, job.slot_bound), 1), step_slots);
  const unsigned room = processor_strips / kernel.strips * gpu.processors / kernel.blocks(job);
  // A split of one step would read more of the queries than of the slots.
  const unsigned split_steps =
      std::max(units_for(steps, std::clamp<int>(room, 1, most_splits)), 2U);
  return units_for(steps, split_steps);
}

uint64_t most_gathered_rows(const Gpu& gpu) {
  return uint64_t{processor_strips} * strip_rows * gpu.processors;
}

void launch_gathered(Launcher& launcher, const AttentionJob& job) {
  const GatheredKernel kernel = choose_kernel(job);
  launcher(kernel.function, dim3(kernel.blocks(job), job.splits),
           kernel.strips * sides * warp_lanes, job);
}

}  // namespace spw::cuda
