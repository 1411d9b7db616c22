// The kernels that go over activations once: packing, blending, selecting, biases and copies.
#include <algorithm>

#include "common.cuh"
#include "curves.cuh"
#include "rounding.cuh"
#include "tensor_cores.cuh"

namespace spw::cuda {
namespace {

constexpr int row_threads = 256;
constexpr int slice_columns = 4 * row_threads;

__device__ __forceinline__ float inverse_rms(const float* row, int columns, bool whole,
                                             float epsilon) {
  constexpr int batch = 4;
  float sum = 0;
  for (int first = 4 * threadIdx.x; first < columns; first += batch * slice_columns) {
    float4 x[batch];
#pragma unroll
    for (int i = 0; i < batch; ++i)
      x[i] = load_four(row, first + i * slice_columns, columns, whole);
#pragma unroll
    for (const float4& v : x)
      sum = fmaf(v.x, v.x, fmaf(v.y, v.y, fmaf(v.z, v.z, fmaf(v.w, v.w, sum))));
  }
  constexpr int warps = row_threads / warp_lanes;
  __shared__ float warp_sums[warps];
  sum = lane_sum(sum);
  if (threadIdx.x % warp_lanes == 0) warp_sums[threadIdx.x / warp_lanes] = sum;
  __syncthreads();
  return rsqrtf(lane_sum<warps>(warp_sums[threadIdx.x % warps]) / columns + epsilon);
}

// Four neighbouring lanes hold a group. The whole warp calls this.
__device__ __forceinline__ void store_quants(const Packed& out, int column, const float (&x)[4]) {
  const RoundedFour four = round_to_bytes<4>(x);
  if (column >= out.columns) return;
  const unsigned place = blockIdx.x * out.groups + group_place(column / group_weights);
  reinterpret_cast<unsigned*>(out.quants + place)[threadIdx.x % 4] = four.word;
  if (threadIdx.x % 4 == 0) out.scales[place] = four.scales;
}

// Four neighbouring lanes read four pieces of one token, and a warp reads eight tokens.
__device__ __forceinline__ void store_fragments(const Packed& out, int column, uint2 four) {
  const unsigned group = column / group_weights;
  if (group >= out.groups) return;
  const unsigned token = blockIdx.x;
#pragma unroll
  for (int index = 0; index < piece_shapes; ++index) {
    if (out.fragments[index] == nullptr) continue;
    const auto shape = static_cast<PieceShape>(index);
    const unsigned size = shape == PieceShape::pair ? 2 : 4;
    const unsigned piece = shape == PieceShape::spaced ? group / 8 * 2 + group % 2 : group / size;
    const unsigned i = shape == PieceShape::spaced ? group % 8 / 2 : group % size;
    const unsigned load = (piece / 4 * size + i) * 2 + column / 8 % 2;
    uint4* to = out.fragments[index] + token / 8 * out.groups * group_weights + load * warp_lanes +
                token % 8 * 4 + piece % 4;
    reinterpret_cast<uint2*>(to)[column / 4 % 2] = four;
  }
}

__device__ __forceinline__ void store_four(const Packed& out, int column, const float (&x)[4]) {
  if (out.quants != nullptr) store_quants(out, column, x);
  if (out.steps != nullptr) {
    store_in_steps(out.steps, out.tokens, blockIdx.x, column, x, column < out.columns);
  }
  const uint2 four = {bf16_pair(x[0], x[1]), bf16_pair(x[2], x[3])};
  store_fragments(out, column, four);
  const uint64_t at = uint64_t{blockIdx.x} * out.columns + column;
  if (out.columns % 4 == 0) {
    if (column >= out.columns) return;
    if (out.floats != nullptr)
      *reinterpret_cast<float4*>(out.floats + at) = {x[0], x[1], x[2], x[3]};
    if (out.bf16 != nullptr) *reinterpret_cast<uint2*>(out.bf16 + at) = four;
    return;
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (column + i >= out.columns) return;
    if (out.floats != nullptr) out.floats[at + i] = x[i];
    if (out.bf16 != nullptr) out.bf16[at + i] = bf16_pair(x[i], 0);
  }
}

// The grid is tokens by blocks that share a row's slices.
template <PackKind Kind>
__global__ void __launch_bounds__(row_threads) pack(const __grid_constant__ PackJob job) {
  admit_next_kernel();
  const int columns = job.out.columns;
  const int first = blockIdx.y * slice_columns;
  const int own = 4 * threadIdx.x;
  const float* row = job.in[blockIdx.x];
  const float* factors = job.factor[Kind == PackKind::glu ? blockIdx.x : 0];
  const bool whole = columns % 4 == 0 && job.in.aligned(16) && job.factor.aligned(16);
  if (Kind == PackKind::rms_norm && first + own < columns) prefetch_line(factors + first + own);
  await_earlier_kernels();

  float norm = 1;
  for (int slice = first; slice < columns; slice += gridDim.y * slice_columns) {
    const float4 in = load_four(row, slice + own, columns, whole);
    float x[4] = {in.x, in.y, in.z, in.w};
    if constexpr (Kind != PackKind::plain) {
      const float4 loaded = Kind == PackKind::glu && job.factor.data == nullptr
                                ? float4{1, 1, 1, 1}
                                : load_four(factors, slice + own, columns, whole);
      const float factor[4] = {loaded.x, loaded.y, loaded.z, loaded.w};
      if (Kind == PackKind::rms_norm && slice == first) {
        norm = inverse_rms(row, columns, whole, job.epsilon);
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        x[i] = Kind == PackKind::glu ? gated_unit(job.curve, x[i], factor[i])
                                     : x[i] * norm * factor[i];
      }
    }
    store_four(job.out, slice + own, x);
  }
}

// Turns a packed row of BF16 into F16, with its largest value between 2^14 and 2^15. So no value
// overflows, and those down to 2^-31 of the largest keep all their bits.
__global__ void __launch_bounds__(row_threads) scale_to_f16(const __grid_constant__ Packed packed) {
  constexpr int warps = row_threads / warp_lanes;
  __shared__ unsigned warp_largest[warps];
  admit_next_kernel();
  await_earlier_kernels();
  uint16_t* row = packed.bf16 + uint64_t{blockIdx.x} * packed.columns;
  unsigned largest = 0;
#pragma unroll 4
  for (int column = threadIdx.x; column < packed.columns; column += row_threads) {
    largest = max(largest, row[column] & 0x7fffU);
  }
  largest = lane_max(largest);
  if (threadIdx.x % warp_lanes == 0) warp_largest[threadIdx.x / warp_lanes] = largest;
  __syncthreads();
  // As a float's field, kept where both the scale and its inverse are normal numbers.
  const unsigned exponent = max(lane_max<warps>(warp_largest[threadIdx.x % warps]) >> 7, 15U) - 14;
  if (threadIdx.x == 0) packed.f16_scales[blockIdx.x] = __uint_as_float(exponent << 23);
  const float inverse = __uint_as_float((254 - exponent) << 23);
#pragma unroll 4
  for (int column = threadIdx.x; column < packed.columns; column += row_threads) {
    row[column] = halves_from_bf16(row[column], inverse);
  }
}

// The grid is tokens by slices of rows by tiles.
__global__ void __launch_bounds__(row_threads) finish(const __grid_constant__ FinishJob job) {
  admit_next_kernel();
  await_earlier_kernels();
  const auto& [tile, sums, parts] = job.tiles[blockIdx.z];
  const unsigned token = blockIdx.x;
  const int row = blockIdx.y * row_threads + threadIdx.x;
  if (row >= tile.rows) return;
  float& out = tile.out[token][row];
  const float addend = (tile.bias != nullptr ? tile.bias[row] : 0) + (tile.accumulate ? out : 0);
  float sum = 0;
#pragma unroll 4
  for (uint64_t part = 0; part < parts; ++part) {
    sum += sums[(part * job.tokens + token) * tile.rows + row];
  }
  if (job.token_scales != nullptr) sum *= job.token_scales[token];
  out = fmaf(tile.scale, sum, addend);
}

constexpr int most_blend_threads = 1024;
constexpr int blend_batch = 8;  // the columns that a thread holds at once

// The columns that a block takes at once.
__host__ __device__ inline int blend_span(const BlendJob& job) {
  return job.group > 0 ? job.group : blend_batch * row_threads;
}

// Each element is read and written by the same thread, so `out` may be an input.
__global__ void __launch_bounds__(most_blend_threads) blend(const __grid_constant__ BlendJob job) {
  __shared__ float warp_sums[most_blend_threads / warp_lanes];
  admit_next_kernel();
  const int token = blockIdx.x;
  const int threads = blockDim.x;
  const int lane = threadIdx.x % warp_lanes;
  const int span = blend_span(job);
  if (job.factor != nullptr) prefetch_line(job.factor + min(blend_batch * threadIdx.x, span - 1));
  await_earlier_kernels();

  for (int start = blockIdx.y * span; start < job.columns; start += gridDim.y * span) {
    const int count = min(span, job.columns - start);
    const float* in = job.in[token] + start;
    const float* factor = job.factor + (job.wide_factor ? start : 0);
    float terms[blend_batch];
    float factors[blend_batch];
    float addends[blend_batch];
    const auto load = [&](int first) {
#pragma unroll
      for (int i = 0; i < blend_batch; ++i) {
        const int at = first + i * threads;
        terms[i] = at < count ? in[at] : 0;
        factors[i] = at < count && job.factor != nullptr ? factor[at] : 1;
        addends[i] = at < count && job.addend.data != nullptr ? job.addend[token][start + at] : 0;
      }
    };
    load(threadIdx.x);
    float common = job.gate.data != nullptr ? sigmoid(*job.gate[token]) : 1;
    if (job.group > 0) {
      float sum = 0;
#pragma unroll
      for (const float term : terms) sum = fmaf(term, term, sum);
      for (int at = threadIdx.x + blend_batch * threads; at < count; at += threads) {
        sum = fmaf(in[at], in[at], sum);
      }
      sum = lane_sum(sum);
      if (lane == 0) warp_sums[threadIdx.x / warp_lanes] = sum;
      __syncthreads();
      sum = lane_sum(lane < threads / warp_lanes ? warp_sums[lane] : 0);
      __syncthreads();
      common *= rsqrtf(sum / count + job.epsilon);
    }
    for (int first = threadIdx.x; first < count; first += blend_batch * threads) {
      if (first != threadIdx.x) load(first);
#pragma unroll
      for (int i = 0; i < blend_batch; ++i) {
        if (first + i * threads >= count) break;
        const float x = fmaf(terms[i] * common, factors[i], addends[i]) * job.scale;
        job.out[token][start + first + i * threads] =
            job.cap == 0 ? x : job.cap * tanhf(x / job.cap);
      }
    }
  }
}

__global__ void select_rows(const SelectJob job) {
  admit_next_kernel();
  await_earlier_kernels();
  const int column = blockIdx.y * row_threads + threadIdx.x;
  const int row = blockIdx.x;
  const int named = *job.indices[row];
  if (column >= job.columns) return;
  job.out[job.scatters ? named : row][column] = job.in[job.scatters ? row : named][column];
}

__global__ void add_bias(const BiasJob job) {
  admit_next_kernel();
  await_earlier_kernels();
  for (int column = threadIdx.x; column < job.columns; column += row_threads) {
    job.out[blockIdx.x][column] += job.bias[column];
  }
}

// A copy is launched alone, so it overlaps nothing.
template <class Word>
__global__ void copy_words(const spw_copy copy) {
  const uint64_t row_words = copy.row_bytes / sizeof(Word);
  for (uint64_t at = uint64_t{blockIdx.x} * row_threads + threadIdx.x; at < row_words * copy.rows;
       at += uint64_t{gridDim.x} * row_threads) {
    const uint64_t row = at / row_words;
    const uint64_t offset = at % row_words * sizeof(Word);
    const char* from = static_cast<const char*>(copy.source) + row * copy.source_stride + offset;
    char* to = static_cast<char*>(copy.destination) + row * copy.destination_stride + offset;
    *reinterpret_cast<Word*>(to) = *reinterpret_cast<const Word*>(from);
  }
}

}  // namespace

void launch(Launcher& launcher, const PackJob& job) {
  const auto kernel = job.kind == PackKind::plain      ? pack<PackKind::plain>
                      : job.kind == PackKind::rms_norm ? pack<PackKind::rms_norm>
                                                       : pack<PackKind::glu>;
  // Each block of a norm reads the whole row, which pays only while processors would stand idle.
  const bool one_block =
      job.kind == PackKind::rms_norm && job.out.tokens > launcher.gpu().processors;
  const unsigned blocks = one_block ? 1 : units_for(job.out.columns, slice_columns);
  launcher(kernel, dim3(job.out.tokens, blocks), row_threads, job);
  if (job.out.f16_scales != nullptr) launcher(scale_to_f16, job.out.tokens, row_threads, job.out);
}

void launch(Launcher& launcher, const FinishJob& job) {
  int rows = 0;
  for (int i = 0; i < job.tile_count; ++i) rows = std::max(rows, job.tiles[i].tile.rows);
  launcher(finish, dim3(job.tokens, units_for(rows, row_threads), job.tile_count), row_threads,
           job);
}

void launch(Launcher& launcher, const BlendJob& job) {
  const int span = blend_span(job);
  const unsigned warps = units_for(span, blend_batch * warp_lanes);
  launcher(blend, dim3(job.tokens, std::min(units_for(job.columns, span), unsigned{UINT16_MAX})),
           std::min<int>(warps * warp_lanes, most_blend_threads), job);
}

void launch(Launcher& launcher, const SelectJob& job) {
  launcher(select_rows, dim3(job.rows, units_for(job.columns, row_threads)), row_threads, job);
}

void launch(Launcher& launcher, const BiasJob& job) {
  launcher(add_bias, job.rows, row_threads, job);
}

void launch(Launcher& launcher, const spw_copy& copy) {
  uint64_t bits = reinterpret_cast<uint64_t>(copy.destination) |
                  reinterpret_cast<uint64_t>(copy.source) | copy.row_bytes;
  if (copy.rows > 1) bits |= copy.destination_stride | copy.source_stride;
  const int width = bits % 16 == 0 ? 16 : bits % 4 == 0 ? 4 : 1;
  const auto kernel = width == 16  ? copy_words<uint4>
                      : width == 4 ? copy_words<uint32_t>
                                   : copy_words<uint8_t>;
  const unsigned blocks = units_for(copy.row_bytes * copy.rows, width * row_threads);
  launcher(kernel, std::min(blocks, 8U * launcher.gpu().processors), row_threads, copy);
}

const void* any_kernel() { return reinterpret_cast<const void*>(select_rows); }

}  // namespace spw::cuda
