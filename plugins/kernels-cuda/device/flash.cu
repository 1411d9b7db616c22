// Attention on the tensor cores, with a running softmax (Dao, FlashAttention-2).
//
// A block takes one KV head and a run of a segment's rows, where a row is a token and one of the
// query heads that share the KV head. Too few rows to fill the GPU are made up for by splitting
// the slots. A value's scale is added to its score as a logarithm and taken out of the sum of the
// weights again, so the F16 weights stay in range whatever the magnitudes.
#include <algorithm>

#include "flash_tiles.cuh"

namespace spw::cuda {
namespace {

// One warp's rows. A lane holds rows lane / 4 and lane / 4 + 8 of each strip, and in each 8
// columns the two from lane % 4 * 2.
template <int Width, int Strips, int Sides, int ValueWidth>
struct WarpRows {
  using Tiles = FlashTiles<Width, Strips, Sides, ValueWidth>;
  static constexpr int own_width = ValueWidth / Sides;
  static constexpr int own_rows = 2 * Strips;
  static constexpr int slots = Tiles::slots;

  __device__ static int lane() { return threadIdx.x % warp_lanes; }
  // With few rows only one warp works. Blocks take turns, so that all four schedulers get some.
  __device__ static unsigned rank() {
    return (threadIdx.x / warp_lanes + blockIdx.y) % flash_warps;
  }
  __device__ static int first_row() { return rank() / Sides * Strips * 16; }
  __device__ static int first_column() { return rank() % Sides * own_width; }
  __device__ static int row(int own) { return first_row() + own * 8 + lane() / 4; }
  __device__ float& score(int own, int column) {
    return scores[own / 2][column / 2][own % 2 * 2 + column % 2];
  }
  __device__ float& out(int own, int column) {
    return outs[own / 2][column / 2][own % 2 * 2 + column % 2];
  }

  __device__ __forceinline__ void multiply_keys(Tiles& tiles) {
#pragma unroll
    for (int i = 0; i < own_rows * slots / 4; ++i) score(i % own_rows, i / own_rows) = 0;
#pragma unroll
    for (int k = 0; k < Width / 16; ++k) {
      unsigned queries[Strips][4];
#pragma unroll
      for (int strip = 0; strip < Strips; ++strip) {
        const uint4* first = tiles.queries.at(first_row() + lane() % 16, 2 * k + lane() / 16);
        load_matrices(queries[strip], shared_address(first) + strip * 32 * Width);
      }
      const uint4* first = tiles.keys.at(lane() % 8 + lane() / 16 * 8, 2 * k + lane() / 8 % 2);
#pragma unroll
      for (int n = 0; n < slots / 16; ++n) {
        unsigned keys[4];
        load_matrices(keys, shared_address(first) + n * 32 * Width);
#pragma unroll
        for (int strip = 0; strip < Strips; ++strip) {
          multiply_add(scores[strip][2 * n], queries[strip], keys[0], keys[1]);
          multiply_add(scores[strip][2 * n + 1], queries[strip], keys[2], keys[3]);
        }
      }
    }
  }

  __device__ static float of_slot(const float* numbers, int column) {
    const float2 two = reinterpret_cast<const float2*>(numbers)[column / 2 * 4 + lane() % 4];
    return column % 2 == 0 ? two.x : two.y;
  }

  __device__ __forceinline__ void scale_scores(const Tiles& tiles) {
#pragma unroll
    for (int column = 0; column < slots / 4; ++column) {
      const float key_scale = of_slot(tiles.key_scales, column);
      const float value_log = of_slot(tiles.value_logs, column);
#pragma unroll
      for (int own = 0; own < own_rows; ++own) {
        score(own, column) = fmaf(score(own, column) * query_scales[own], key_scale, value_log);
      }
    }
  }

  // Whether the window of one of the warp's rows begins after slot `first`.
  __device__ static bool window_cuts(const Tiles& tiles, int first) {
    const int oldest = tiles.limits[first_row() + lane() % (Strips * 16)].oldest_slot;
    return __any_sync(all_lanes, first < oldest);
  }

  // `seen` has a bit for each slot from 32 * word.
  __device__ __forceinline__ void hide(int own, int word, unsigned seen) {
    seen >>= lane() % 4 * 2;
#pragma unroll
    for (int i = 0; i < std::min(8, slots / 4); ++i) {
      if ((seen >> (i / 2 * 8 + i % 2) & 1) == 0) score(own, word * 8 + i) = -INFINITY;
    }
  }

  // Moves each row's reference up to its largest score, but only once some weight would pass
  // 2^`headroom`, which after the first slots is rare.
  __device__ __forceinline__ void raise_tops() {
    constexpr float headroom = 6;
    float largest[own_rows];
    bool passes = false;
#pragma unroll
    for (int own = 0; own < own_rows; ++own) {
      largest[own] = tops[own];
#pragma unroll
      for (int column = 0; column < slots / 4; ++column) {
        largest[own] = max(largest[own], score(own, column));
      }
      passes |= largest[own] > tops[own] + headroom;
    }
    if (!__any_sync(all_lanes, passes)) return;
#pragma unroll
    for (int own = 0; own < own_rows; ++own) {
      const float top = lane_max<4>(largest[own]);
      const float fade = quick_exp2(tops[own] - top);
      tops[own] = top;
      totals[own] *= fade;
#pragma unroll
      for (int column = 0; column < own_width / 4; ++column) out(own, column) *= fade;
    }
  }

  __device__ __forceinline__ void weigh(const Tiles& tiles) {
    raise_tops();
#pragma unroll
    for (int column = 0; column < slots / 4; ++column) {
      const float inverse = of_slot(tiles.value_inverses, column);
#pragma unroll
      for (int own = 0; own < own_rows; ++own) {
        score(own, column) = quick_exp2(score(own, column) - tops[own]);
        totals[own] = fmaf(score(own, column), inverse, totals[own]);
      }
    }
  }

  __device__ __forceinline__ void multiply_values(Tiles& tiles) {
#pragma unroll
    for (int k = 0; k < slots / 16; ++k) {
      unsigned weights[Strips][4];
#pragma unroll
      for (int i = 0; i < Strips * 4; ++i) {
        const float* pair = scores[i / 4][2 * k + i / 2 % 2] + i % 2 * 2;
        weights[i / 4][i % 4] = half_pair(pair[0], pair[1]);
      }
#pragma unroll
      for (int n = 0; n < own_width / 16; ++n) {
        unsigned values[4];
        const uint4* first = tiles.values.at(lane() % 16, 2 * n + lane() / 16);
        load_matrices<true>(values,
                            shared_address(first) + k * 32 * ValueWidth + 2 * first_column());
#pragma unroll
        for (int strip = 0; strip < Strips; ++strip) {
          multiply_add(outs[strip][2 * n], weights[strip], values[0], values[1]);
          multiply_add(outs[strip][2 * n + 1], weights[strip], values[2], values[3]);
        }
      }
    }
  }

  __device__ __forceinline__ void gate(const AttentionJob& job, int own, int token, int head,
                                       int column) {
#pragma unroll
    for (int i = 0; i < own_width / 4; ++i) {
      const int at = min(column + i / 2 * 8 + i % 2, job.head_size - 1);
      out(own, i) *= output_gate(job, token, head, at);
    }
  }

  __device__ __forceinline__ void store(const AttentionJob& job, int own, int token, int head,
                                        float total) {
    const int size = Tiles::value_size(job);
    float* to = job.out[token] + head * size;
    const int column = first_column() + lane() % 4 * 2;
    const int columns_left = size - first_column();
    float factor = 1;
    if (job.splits > 1) {
      const int64_t partial = (int64_t{token} * job.heads + head) * job.splits + blockIdx.y;
      if (column == 0) job.partial_sums[partial] = {tops[own], total};
      to = job.partial_outs + partial * size;
    } else {
      factor = 1 / (total + sink_weight(job, head, tops[own]));
      if (!Tiles::uneven && job.gated) gate(job, own, token, head, column);
    }
    to += column;
    const bool paired = reinterpret_cast<uint64_t>(to) % 8 == 0;
#pragma unroll
    for (int n = 0; n < own_width / 8; ++n) {
      if (n * 8 >= columns_left) break;
      const float2 two = {out(own, 2 * n) * factor, out(own, 2 * n + 1) * factor};
      if (paired) {
        __stcg(reinterpret_cast<float2*>(to + n * 8), two);
      } else {
        to[n * 8] = two.x;
        to[n * 8 + 1] = two.y;
      }
    }
  }

  float outs[Strips][own_width / 8][4] = {};
  float scores[Strips][slots / 8][4];
  float query_scales[own_rows];
  float tops[own_rows];
  float totals[own_rows] = {};
};

// The whole block calls this.
template <class Tiles>
__device__ __forceinline__ int least_oldest_slot(const Tiles& tiles) {
  __syncthreads();
  int least = INT32_MAX;
  for (int row = threadIdx.x % warp_lanes; row < Tiles::rows; row += warp_lanes) {
    least = min(least, static_cast<int>(tiles.limits[row].oldest_slot));
  }
  return -lane_max(-least);
}

template <int Width, int Strips, int Sides, int ValueWidth>
__global__ void __launch_bounds__(flash_threads, Strips > 1 || Width / Sides > 128 ? 2 : 3)
    flash(const __grid_constant__ AttentionJob job) {
  using Tiles = FlashTiles<Width, Strips, Sides, ValueWidth>;
  using Warp = WarpRows<Width, Strips, Sides, ValueWidth>;
  constexpr int slots = Tiles::slots;
  constexpr bool uneven = Tiles::uneven;
  extern __shared__ uint4 shared_memory[];
  Tiles& tiles = *reinterpret_cast<Tiles*>(shared_memory);
  admit_next_kernel();

  // Each segment gets room for one run more than its rows fill. Late runs see most, and go first.
  const unsigned sharing = job.heads / job.kv_heads;
  const int key_part = blockIdx.x % job.kv_heads;
  const int value_part = job.kv_heads + key_part;
  const int run = (gridDim.x - 1 - blockIdx.x) / job.kv_heads;
  const auto first_run = [&](int index) -> int {
    return job.segments[index]->first_token * sharing / Tiles::rows + index;
  };
  const int segment_index = find_segment(job.segment_count, run, first_run);
  const spw_segment segment = *job.segments[segment_index];
  const int first_row = (run - first_run(segment_index)) * Tiles::rows;
  const int rows = min(Tiles::rows, static_cast<int>(segment.token_count * sharing) - first_row);
  if (rows <= 0) return await_earlier_kernels();
  const auto token_of = [&](int row) -> int { return (first_row + min(row, rows - 1)) / sharing; };
  const auto head_of = [&](int row) -> int {
    return key_part * sharing + (first_row + min(row, rows - 1)) % sharing;
  };
  const auto query_of = [&](int row) {
    return int64_t{segment.first_token + token_of(row)} * job.heads + head_of(row);
  };

  const int seen_by_all = min(segment.first_slot + token_of(0) + 1, segment.tree_slot);
  const int seen_by_any = segment.first_slot + token_of(rows - 1) + 1;
  if (threadIdx.x < Tiles::rows) {
    const int token = token_of(threadIdx.x);
    tiles.limits[threadIdx.x] = {static_cast<unsigned>(token - token_of(0)),
                                 static_cast<unsigned>(oldest_slot(job, segment, token))};
  }
  const int skipped = job.window == 0 ? 0 : least_oldest_slot(tiles) / slots * slots;
  const int split_slots = units_for(units_for(seen_by_any - skipped, slots), job.splits) * slots;
  const int begin = skipped + blockIdx.y * split_slots;
  const int end = min(begin + split_slots, seen_by_any);
  const char* page = begin < end ? slot_address(job, segment, begin) : nullptr;

  const auto start_of = [&](int part) { return part_offset<uneven>(job, part); };

  // A thread loads the scale of one slot's key or value.
  const int own_slot = threadIdx.x % slots;
  const bool has_key = threadIdx.x < slots;
  const int own_part = has_key ? key_part : value_part;
  const int own_scale = own_slot * job.slot_bytes + scale_offset<uneven>(job, own_part);
  float scale = 1;
  const auto fetch_keys = [&](int first) {
    tiles.keys.template fetch<uneven>(job, page, key_part, job.head_size, end - first);
    scale = first + own_slot < end ? *reinterpret_cast<const float*>(page + own_scale) : 1;
  };
  const auto fetch_values = [&](int first) {
    tiles.values.template fetch<uneven>(job, page, value_part, Tiles::value_size(job), end - first);
  };
  if (begin + own_slot < end) {
    prefetch_line(page + own_scale);
    for (int at = start_of(own_part); at < start_of(own_part + 1); at += 64) {
      prefetch_line(page + own_slot * job.slot_bytes + at);
    }
  }
  await_earlier_kernels();

  if (begin < end) {
    fetch_keys(begin);
    fetch_values(begin);
    const int used_rows = units_for(rows, Strips * 16) * Strips * 16;
    const int chunk = threadIdx.x % (Width / 8);
    for (int row = threadIdx.x / (Width / 8); row < used_rows; row += flash_threads / (Width / 8)) {
      start_copy<uint4>(tiles.queries.at(row, chunk),
                        job.half_queries + query_of(row) * job.head_size + chunk * 8,
                        chunk * 8 < job.head_size);
    }
  }
  Warp warp;
  const bool working = Warp::first_row() < rows;
#pragma unroll
  for (int own = 0; own < Warp::own_rows; ++own) {
    warp.query_scales[own] = job.query_scales[query_of(Warp::row(own))];
    warp.tops[own] = -FLT_MAX;
  }

  for (int first = begin; first < end; first += slots) {
    finish_copies();
    if (job.eight_bits) tiles.keys.widen();
    __syncthreads();
    if (first != begin) fetch_values(first);
    const int next = first + slots;
    if (next < end) page = slot_address(job, segment, next);
    if (has_key) {
      tiles.key_scales[own_slot] = scale;
    } else if (threadIdx.x < 2 * slots) {
      tiles.value_logs[own_slot] = log2f(scale);
      tiles.value_inverses[own_slot] = 1 / max(scale, least_scale);
    }
    if (working) warp.multiply_keys(tiles);

    finish_copies();
    if (job.eight_bits) {
      tiles.values.widen();
    } else if ((next > segment.tree_slot || (job.window != 0 && first == begin)) &&
               first < segment.first_slot) {
      tiles.values.clear_non_finite();
    }
    __syncthreads();
    if (next < end) fetch_keys(next);
    if (!working) continue;
    warp.scale_scores(tiles);
    if (next > seen_by_all || (job.window != 0 && warp.window_cuts(tiles, first))) {
#pragma unroll
      for (int i = 0; i < Warp::own_rows * ((slots + 31) / 32); ++i) {
        const int own = i % Warp::own_rows;
        const int word = i / Warp::own_rows;
        const RowLimits limits = tiles.limits[Warp::row(own)];
        warp.hide(own, word,
                  seen_slots(job, segment, token_of(0) + limits.token, limits.oldest_slot,
                             first + 32 * word));
      }
    }
    warp.weigh(tiles);
    warp.multiply_values(tiles);
  }

#pragma unroll
  for (int own = 0; own < Warp::own_rows; ++own) {
    const float total = lane_sum<4>(warp.totals[own]);
    const int row = Warp::row(own);
    if (row < rows) warp.store(job, own, segment.first_token + token_of(row), head_of(row), total);
  }
}

struct FlashKernel {
  void (*function)(AttentionJob);
  int rows;
  int slots;
  size_t shared_bytes;
};

template <int Width, int Strips, int Sides = 1, int ValueWidth = Width>
FlashKernel flash_kernel() {
  using Tiles = FlashTiles<Width, Strips, Sides, ValueWidth>;
  return {flash<Width, Strips, Sides, ValueWidth>, Tiles::rows, Tiles::slots, sizeof(Tiles)};
}

// The largest sizes of heads whose values are smaller than their keys.
constexpr int uneven_keys = 256;
constexpr int uneven_values = 128;

bool is_uneven(const AttentionJob& job) { return job.value_size != job.head_size; }

FlashKernel short_kernel(const Gpu& gpu, const AttentionJob& job) {
  if (is_uneven(job)) return flash_kernel<uneven_keys, 1, 2, uneven_values>();
  const int head_size = job.head_size;
  const FlashKernel widest = flash_kernel<most_flash_size, 1, 2>();
  // sm_75 has shared memory for only half as many rows and slots.
  if (head_size > 256 && widest.shared_bytes > gpu.most_shared_bytes) {
    return flash_kernel<most_flash_size, 1, 4>();
  }
  return head_size <= 64    ? flash_kernel<64, 1>()
         : head_size <= 128 ? flash_kernel<128, 1>()
         : head_size <= 256 ? flash_kernel<256, 1, 2>()
                            : widest;
}

// Taller blocks read each slot half as often, but need rows enough to fill the GPU.
FlashKernel choose_kernel(const Gpu& gpu, const AttentionJob& job) {
  const FlashKernel tall = is_uneven(job)         ? flash_kernel<uneven_keys, 1, 1, uneven_values>()
                           : job.head_size <= 64  ? flash_kernel<64, 2>()
                           : job.head_size <= 128 ? flash_kernel<128, 2>()
                                                  : flash_kernel<256, 1>();
  const int64_t runs = int64_t{job.tokens} * job.heads / tall.rows;
  const bool fills =
      runs >= 2 * gpu.processors && runs >= int64_t{job.segment_count} * job.kv_heads;
  const bool fits = job.head_size <= 256 && tall.shared_bytes <= gpu.most_shared_bytes;
  return fills && fits ? tall : short_kernel(gpu, job);
}

constexpr int blocks_per_processor = 3;

}  // namespace

bool flash_takes(const AttentionJob& job) {
  if (is_uneven(job) && (job.head_size > uneven_keys || job.value_size > uneven_values))
    return false;
  return job.head_size >= 32 && job.head_size <= most_flash_size && job.head_size % 8 == 0 &&
         job.value_size % 8 == 0;
}

int flash_splits(const Gpu& gpu, const AttentionJob& job) {
  const FlashKernel kernel = choose_kernel(gpu, job);
  const int64_t runs = std::max<int64_t>(units_for(int64_t{job.tokens} * job.heads, kernel.rows),
                                         int64_t{job.segment_count} * job.kv_heads);
  // A window may begin at the last slot of a tile.
  const int64_t window_reach = int64_t{job.window} + job.tokens + kernel.slots - 2;
  const int64_t reach =
      std::min<int64_t>(job.slot_bound, job.window > 0 ? window_reach : INT32_MAX);
  const int64_t wanted = std::min<int64_t>(blocks_per_processor * gpu.processors / runs,
                                           units_for(reach, kernel.slots));
  return std::clamp<int64_t>(wanted, 1, most_splits);
}

// Tall blocks are too many to be split.
uint64_t most_partial_rows(const Gpu& gpu, const AttentionJob& job) {
  return uint64_t{blocks_per_processor} * gpu.processors * short_kernel(gpu, job).rows;
}

void launch_flash(Launcher& launcher, const AttentionJob& job) {
  const FlashKernel kernel = choose_kernel(launcher.gpu(), job);
  const unsigned runs =
      (int64_t{job.tokens} * (job.heads / job.kv_heads) - 1) / kernel.rows + job.segment_count;
  launcher(kernel.function, dim3(runs * job.kv_heads, job.splits), flash_threads, job,
           kernel.shared_bytes);
}

}  // namespace spw::cuda
