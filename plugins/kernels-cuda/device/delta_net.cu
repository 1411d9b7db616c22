// Gated DeltaNet in F32: the convolution, the recurrence with its memory in registers, and the
// norm.
//
// An entry is a logged token or one of the segment's own. A state holds, in this order:
//   the memory   [heads, value_size, key_size]
//   the inputs   [taps - 1 + SPW_MOST_LOGGED, channels], of the last settled and the logged entries
//   the factors  [SPW_MOST_LOGGED, heads, head_decays + 1], of the logged entries
#include "curves.cuh"
#include "segments.cuh"
#include "tensor_cores.cuh"

namespace spw::cuda {
namespace {

constexpr int delta_threads = most_delta_size;
constexpr int delta_warps = delta_threads / warp_lanes;
constexpr int head_fours = most_delta_size / 4;
constexpr int most_taps = 8;
// The tokens of a block of the convolution. Only a segment's first block reaches back to its state,
// so that block may overwrite it.
constexpr int run_tokens = 16;
static_assert(run_tokens >= most_taps - 1 && SPW_MOST_LOGGED + run_tokens <= warp_lanes);

// A segment, and where its entries and states lie.
struct Entries : spw_delta_segment {
  __device__ Entries(const DeltaJob& all, int index)
      : spw_delta_segment(*all.segments[index]), job(all), log_row(index * SPW_MOST_LOGGED) {}

  __device__ int total() const { return logged + token_count; }
  __device__ int past() const { return job.tap_count - 1; }

  __device__ float* inputs(int state, int row) const {
    return job.states[max(state, 0)] + int64_t{job.heads} * job.value_size * job.key_size +
           row * job.channels;
  }
  // Row `past()` is the first entry's.
  __device__ const float* input_row(int row) const {
    const int token = row - past() - logged;
    return token < 0 ? inputs(source, row) : job.mixed[first_token + token];
  }
  __device__ float* logged_factors(int state, int entry, int head) const {
    return inputs(state, past() + SPW_MOST_LOGGED) +
           (entry * job.heads + head) * (job.head_decays + 1);
  }

  __device__ float4* directions(int entry, int part) const {
    return job.directions + (scratch_row(entry) * 2 * job.key_heads + part) * head_fours;
  }
  __device__ float2* factors(int entry, int head) const {
    return job.factors + scratch_row(entry) * job.heads + head;
  }
  __device__ float4* row_decays(int entry, int head) const {
    return job.row_decays + (scratch_row(entry) * job.heads + head) * head_fours;
  }
  // A token's values wait in its row of the output.
  __device__ float* values(int entry, int head) const {
    float* row = entry < logged
                     ? job.logged_values + int64_t{log_row + entry} * job.heads * job.value_size
                     : job.out[first_token + entry - logged];
    return row + head * job.value_size;
  }
  __device__ int64_t scratch_row(int entry) const { return first_token + log_row + entry; }

  const DeltaJob& job;
  int log_row;
};

// The share that an entry keeps of a head's memory, or of one row where each has its own decay.
__device__ __forceinline__ float kept_share(const DeltaJob& job, const Entries& entries, int entry,
                                            int head, int row) {
  if (entry < entries.logged) return entries.logged_factors(entries.source, entry, head)[row];
  const int at = head * job.head_decays + row;
  const float step =
      job.decay[entries.first_token + entry - entries.logged][at] + job.decay_bias[at];
  if (job.decay_floor != 0) return expf(job.decay_floor * sigmoid(-job.rates[head] * step));
  return expf(job.rates[head] * softplus(step));
}

// The share that an entry keeps of all rows alike, and the strength with which it writes.
__device__ float2 entry_factors(const DeltaJob& job, const Entries& entries, int entry, int head) {
  const float strength =
      entry < entries.logged
          ? entries.logged_factors(entries.source, entry, head)[job.head_decays]
          : sigmoid(job.strength[entries.first_token + entry - entries.logged][head]);
  return {job.head_decays == 1 ? kept_share(job, entries, entry, head, 0) : 1, strength};
}

// A warp calls this, with a lane for each entry.
__device__ __forceinline__ void prepare_factors(const DeltaJob& job, const Entries& entries,
                                                int first, int count, int head) {
  const int lane = threadIdx.x;
  if (lane < count) {
    *entries.factors(first + lane, head) = entry_factors(job, entries, first + lane, head);
  }
  const bool logs = first == 0 && entries.settled + lane < entries.total();
  const float2 pair = logs ? entry_factors(job, entries, entries.settled + lane, head) : float2{};
  __syncwarp();
  if (!logs) return;
  float* to = entries.logged_factors(entries.target, lane, head);
  if (job.head_decays == 1) to[0] = pair.x;
  to[job.head_decays] = pair.y;
}

// A thread takes one row of the memory. It moves the log's entries down in order, so in place too.
__device__ __forceinline__ void prepare_row_decays(const DeltaJob& job, const Entries& entries,
                                                   int first, int count, int head) {
  const int row = threadIdx.x;
  const bool live = row < job.key_size;
  for (int entry = first; entry < first + count; ++entry) {
    reinterpret_cast<float*>(entries.row_decays(entry, head))[row] =
        live ? kept_share(job, entries, entry, head, row) : 0;
  }
  if (first != 0 || !live) return;
  for (int entry = entries.settled; entry < entries.total(); ++entry) {
    entries.logged_factors(entries.target, entry - entries.settled, head)[row] =
        kept_share(job, entries, entry, head, row);
  }
}

// A block takes a run of entries and one query, key or value head, and a thread one channel.
__global__ void __launch_bounds__(delta_threads) convolve(const __grid_constant__ DeltaJob job) {
  __shared__ __align__(16) float rows[most_taps - 1 + SPW_MOST_LOGGED + run_tokens][delta_threads];
  admit_next_kernel();
  // Each segment gets room for one run more than its tokens fill.
  const auto first_run = [&](int index) {
    return job.segments[index]->first_token / run_tokens + index;
  };
  const int index = find_segment(job.segment_count, blockIdx.x, first_run);
  const Entries entries(job, index);
  const int skipped = (blockIdx.x - first_run(index)) * run_tokens;
  if (skipped > 0 && skipped >= entries.token_count) return await_earlier_kernels();
  const int first = skipped == 0 ? 0 : entries.logged + skipped;
  const int count = entries.logged + min(skipped + run_tokens, entries.token_count) - first;
  const int past = entries.past();

  const int own = threadIdx.x;
  const int part = blockIdx.y;
  const int head = part - 2 * job.key_heads;  // of a value
  const bool live = own < (head < 0 ? job.key_size : job.value_size);
  const int channel = min(part, 2 * job.key_heads) * job.key_size + max(head, 0) * job.value_size +
                      (live ? own : 0);
  float taps[most_taps];
#pragma unroll
  for (int i = 0; i < most_taps; ++i) {
    taps[i] = i <= past ? job.taps[channel * job.tap_count + i] : 0;
  }
  for (int row = 0; first == 0 && row < past + entries.logged; ++row) {
    prefetch_line(entries.input_row(row) + channel);
  }
  if (head >= 0 && own < 2) {
    prefetch_line(own == 0 ? job.rates + head : job.decay_bias + head * job.head_decays);
  }
  await_earlier_kernels();

  for (int row = 0; row < past + count; ++row) {
    start_copy<float>(&rows[row][own], entries.input_row(first + row) + channel,
                      live && (entries.source >= 0 || first + row >= past));
  }
  if (head >= 0 && own < warp_lanes) prepare_factors(job, entries, first, count, head);
  if (head >= 0 && job.head_decays > 1) prepare_row_decays(job, entries, first, count, head);
  finish_copies();

  const auto keep_inputs = [&](int state, int begin, int end) {
    for (int row = begin; row < end; ++row) {
      entries.inputs(state, row - begin)[channel] =
          row < past + count ? rows[row][own] : entries.input_row(row)[channel];
    }
  };
  if (first == 0 && live) {
    keep_inputs(entries.target, entries.settled, past + entries.total());
    if (entries.snapshot >= 0) {
      keep_inputs(entries.snapshot, entries.snapshot_after, entries.snapshot_after + past);
    }
  }

  for (int entry = 0; entry < count; ++entry) {
    float sum = 0;
#pragma unroll
    for (int i = 0; i < most_taps; ++i) {
      if (i <= past) sum = fmaf(taps[i], rows[entry + i][own], sum);
    }
    rows[entry][own] = silu(sum);
    if (head >= 0 && live) entries.values(first + entry, head)[own] = rows[entry][own];
  }
  if (head >= 0) return;
  __syncthreads();
  for (int entry = own / warp_lanes; entry < count; entry += delta_warps) {
    const float4 x = reinterpret_cast<const float4*>(rows[entry])[own % warp_lanes];
    const float squares = lane_sum(x.x * x.x + x.y * x.y + x.z * x.z + x.w * x.w) + job.key_epsilon;
    const float factor = rsqrtf(part < job.key_heads ? squares * job.key_size : squares);
    entries.directions(first + entry, part)[own % warp_lanes] = {x.x * factor, x.y * factor,
                                                                 x.z * factor, x.w * factor};
  }
}

// The columns of a memory are independent. Eight lanes share two of them.
constexpr int column_lanes = 8;
constexpr int lane_fours = head_fours / column_lanes;
constexpr int block_columns = 2 * delta_threads / column_lanes;

// What a block of the recurrence needs of some entries. With `ByRow`, each row has its own decay.
template <bool ByRow>
struct Stage {
  static constexpr int size = ByRow ? 8 : 16;

  float4 queries[size][head_fours];
  float4 keys[size][head_fours];
  float4 decays[ByRow ? size : 1][head_fours];
  float values[size][block_columns];
  float2 factors[size];
};
static_assert(head_fours == warp_lanes && block_columns == warp_lanes);

// Fills stages. A warp takes every fourth entry.
struct StageLoader {
  __device__ StageLoader(const DeltaJob& job, const Entries& entries)
      : own(threadIdx.x / warp_lanes), lane(threadIdx.x % warp_lanes) {
    const int head = blockIdx.y;
    const int key_head =
        job.tiled_heads ? head % job.key_heads : head / (job.heads / job.key_heads);
    queries = entries.directions(0, key_head) + lane;
    factors = entries.factors(threadIdx.x, head);
  }

  template <bool ByRow>
  __device__ __forceinline__ void fill(Stage<ByRow>& stage, const Entries& entries,
                                       int first) const {
    const DeltaJob& job = entries.job;
    const int count = min(Stage<ByRow>::size, entries.total() - first);
    const int column = blockIdx.z * block_columns + lane;
    const int keys = job.key_heads * head_fours;
#pragma unroll 1
    for (int i = own; i < count; i += delta_warps) {
      const float4* query = queries + int64_t{first + i} * (2 * keys);
      start_copy<float4>(&stage.queries[i][lane], query, true);
      start_copy<float4>(&stage.keys[i][lane], query + keys, true);
      if constexpr (ByRow) {
        start_copy<float4>(&stage.decays[i][lane], entries.row_decays(first + i, blockIdx.y) + lane,
                           true);
      }
      start_copy<float>(&stage.values[i][lane], entries.values(first + i, blockIdx.y) + column,
                        column < job.value_size);
    }
    if (static_cast<int>(threadIdx.x) >= count) return;
    start_copy<float2>(&stage.factors[threadIdx.x], factors + int64_t{first} * job.heads, true);
  }

  int own;
  int lane;
  const float4* queries;
  const float2* factors;
};

__device__ __forceinline__ float add_products(float4 left, float4 right, float sum) {
  return fmaf(left.x, right.x,
              fmaf(left.y, right.y, fmaf(left.z, right.z, fmaf(left.w, right.w, sum))));
}

// One thread's part of a memory, with zeros beyond its edges.
struct Memory {
  __device__ static int lane() { return threadIdx.x % column_lanes; }
  __device__ static int pair() { return threadIdx.x / column_lanes * 2; }
  __device__ static int column(int side) { return blockIdx.z * block_columns + pair() + side; }

  // Calls `visit(four, its place in the state)`.
  template <class Visitor>
  __device__ __forceinline__ void for_each(const DeltaJob& job, int state, Visitor visit) {
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      float* start =
          job.states[state] + (int64_t{blockIdx.y} * job.value_size + column(side)) * job.key_size;
#pragma unroll
      for (int i = 0; i < lane_fours; ++i) {
        const int row = 4 * (i * column_lanes + lane());
        if (row >= job.key_size || column(side) >= job.value_size) continue;
        visit(fours[side][i], reinterpret_cast<float4*>(start + row));
      }
    }
  }

  __device__ __forceinline__ void fade(const float4* decays) {
#pragma unroll
    for (int i = 0; i < lane_fours; ++i) {
      const float4 kept = decays[i * column_lanes + lane()];
#pragma unroll
      for (int side = 0; side < 2; ++side) {
        float4& s = fours[side][i];
        s = {kept.x * s.x, kept.y * s.y, kept.z * s.z, kept.w * s.w};
      }
    }
  }

  // Returns what the query reads from column(lane() % 2). That is what it reads from the old memory
  // and from the change, so all sums go between the lanes at once.
  template <bool ByRow>
  __device__ __forceinline__ float advance(const Stage<ByRow>& stage, int entry) {
    if constexpr (ByRow) fade(stage.decays[entry]);
    const auto [head_kept, strength] = stage.factors[entry];
    const float kept = ByRow ? 1 : head_kept;
    const float values[2] = {stage.values[entry][pair()], stage.values[entry][pair() + 1]};
    float4 keys[lane_fours];
    float recalls[2] = {};
    float reads[2] = {};
    float likeness = 0;
#pragma unroll
    for (int i = 0; i < lane_fours; ++i) {
      const float4 query = stage.queries[entry][i * column_lanes + lane()];
      keys[i] = stage.keys[entry][i * column_lanes + lane()];
      likeness = add_products(query, keys[i], likeness);
#pragma unroll
      for (int side = 0; side < 2; ++side) {
        recalls[side] = add_products(keys[i], fours[side][i], recalls[side]);
        reads[side] = add_products(query, fours[side][i], reads[side]);
      }
    }
    const bool odd = lane() % 2 != 0;
    float read = odd ? reads[1] : reads[0];
#pragma unroll
    for (int step = 1; step < column_lanes; step *= 2) {
      for (float& recall : recalls) recall += __shfl_xor_sync(all_lanes, recall, step);
      likeness += __shfl_xor_sync(all_lanes, likeness, step);
      read += __shfl_xor_sync(all_lanes, step > 1 ? read : odd ? reads[0] : reads[1], step);
    }
    float changes[2];
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      const float change = changes[side] = (values[side] - kept * recalls[side]) * strength;
#pragma unroll
      for (int i = 0; i < lane_fours; ++i) {
        float4& s = fours[side][i];
        s = {fmaf(keys[i].x, change, kept * s.x), fmaf(keys[i].y, change, kept * s.y),
             fmaf(keys[i].z, change, kept * s.z), fmaf(keys[i].w, change, kept * s.w)};
      }
    }
    return fmaf(likeness, odd ? changes[1] : changes[0], kept * read);
  }

  float4 fours[2][lane_fours] = {};
};

// The grid is segments by heads by runs of columns.
template <bool ByRow>
__global__ void __launch_bounds__(delta_threads, 3) recur(const __grid_constant__ DeltaJob job) {
  constexpr int stage_size = Stage<ByRow>::size;
  __shared__ Stage<ByRow> stages[2];
  admit_next_kernel();
  const Entries entries(job, blockIdx.x);
  const StageLoader loader(job, entries);
  Memory memory;
  if (entries.source >= 0) {
    memory.for_each(job, entries.source, [](float4&, float4* place) { prefetch_line(place); });
  }
  await_earlier_kernels();

  loader.fill(stages[0], entries, 0);
  if (entries.source >= 0) {
    memory.for_each(job, entries.source, [](float4& four, float4* place) { four = *place; });
  }
  const auto keep = [&](int state) {
    memory.for_each(job, state, [](float4& four, float4* place) { *place = four; });
  };
  if (entries.settled == 0 && entries.target != entries.source) keep(entries.target);
  const int column = Memory::column(Memory::lane() % 2);
  const bool writes = Memory::lane() < 2 && column < job.value_size;
  const int snapshot_after = entries.snapshot >= 0 ? entries.snapshot_after : -1;

  for (int done = 0; done < entries.total();) {
    const int turn = done / stage_size;
    if (done % stage_size == 0) {
      finish_copies();
      __syncthreads();
      loader.fill(stages[(turn + 1) % 2], entries, done + stage_size);
    }
    // The inner loop has no branch, so that one entry's sums overlap the next one's.
    int stop = min((turn + 1) * stage_size, entries.total());
    if (entries.settled > done) stop = min(stop, entries.settled);
    if (snapshot_after > done) stop = min(stop, snapshot_after);
    char* to =
        reinterpret_cast<char*>(job.out[entries.first_token + int64_t{done} - entries.logged] +
                                blockIdx.y * job.value_size + column);
#pragma unroll 2
    for (; done < stop; ++done, to += job.out.stride) {
      const float read = memory.advance(stages[turn % 2], done % stage_size);
      if (writes && done >= entries.logged) *reinterpret_cast<float*>(to) = read;
    }
    if (done == entries.settled) keep(entries.target);
    if (done == snapshot_after) keep(entries.snapshot);
  }
}

// A warp takes one head of one token.
__global__ void __launch_bounds__(delta_threads) gate_heads(const DeltaJob job) {
  constexpr int each = most_delta_size / warp_lanes;
  admit_next_kernel();
  const int head = blockIdx.y * delta_warps + threadIdx.x / warp_lanes;
  const int lane = threadIdx.x % warp_lanes;
  const auto load = [&](const float* from, int i) {
    const int at = i * warp_lanes + lane;
    return at < job.value_size ? from[at] : 0.0F;
  };
  float factors[each];
#pragma unroll
  for (int i = 0; i < each; ++i) factors[i] = load(job.norm, i);
  await_earlier_kernels();
  if (head >= job.heads) return;

  float* out = job.out[blockIdx.x] + head * job.value_size;
  float reads[each];
  float gates[each];
  float squares = 0;
#pragma unroll
  for (int i = 0; i < each; ++i) {
    reads[i] = load(out, i);
    gates[i] = load(job.gate[blockIdx.x] + head * job.value_size, i);
    squares = fmaf(reads[i], reads[i], squares);
  }
  const float norm = rsqrtf(lane_sum(squares) / job.value_size + job.epsilon);
#pragma unroll
  for (int i = 0; i < each; ++i) {
    const int at = i * warp_lanes + lane;
    const float gate = (job.sigmoid_gate ? 1 : gates[i]) / (1 + expf(-gates[i]));
    if (at < job.value_size) out[at] = reads[i] * norm * factors[i] * gate;
  }
}

// Points the job's scratch at `base`, and returns its size.
uint64_t lay_out_scratch(DeltaJob& job, void* base) {
  const uint64_t logged = static_cast<uint64_t>(job.segment_count) * SPW_MOST_LOGGED;
  ScratchLayout layout(base);
  layout.take(job.directions, (logged + job.tokens) * 2 * job.key_heads * head_fours);
  layout.take(job.factors, (logged + job.tokens) * job.heads);
  if (job.head_decays > 1)
    layout.take(job.row_decays, (logged + job.tokens) * job.heads * head_fours);
  layout.take(job.logged_values, logged * job.heads * job.value_size);
  return layout.bytes();
}

}  // namespace

uint64_t scratch_bytes(const Gpu& /*gpu*/, DeltaJob job) { return lay_out_scratch(job, nullptr); }

void launch(Launcher& launcher, DeltaJob job, void* scratch) {
  lay_out_scratch(job, scratch);
  const int runs = job.tokens / run_tokens + job.segment_count;
  launcher(convolve, dim3(runs, 2 * job.key_heads + job.heads), delta_threads, job);
  launcher(job.head_decays > 1 ? recur<true> : recur<false>,
           dim3(job.segment_count, job.heads, units_for(job.value_size, block_columns)),
           delta_threads, job);
  launcher(gate_heads, dim3(job.tokens, units_for(job.heads, delta_warps)), delta_threads, job);
}

}  // namespace spw::cuda
