// Reading, writing and matching residual streams. A thread takes a column of all streams.
#include <algorithm>

#include "common.cuh"
#include "curves.cuh"
#include "stream_jobs.hpp"

namespace spw::cuda {
namespace {

constexpr int stream_threads = 256;
constexpr int most_streams = SPW_MOST_STREAMS;

// With zeros for the streams that are not there.
__device__ __forceinline__ void load_column(float (&x)[most_streams], const float* first,
                                            const StreamShape& shape) {
#pragma unroll
  for (int s = 0; s < most_streams; ++s) x[s] = s < shape.streams ? first[s * shape.columns] : 0;
}

__global__ void __launch_bounds__(stream_threads) read_streams(const ReadStreamsJob job) {
  admit_next_kernel();
  await_earlier_kernels();
  const StreamShape& shape = job.shape;
  const int token = blockIdx.x;
  const int column = blockIdx.y * stream_threads + threadIdx.x;
  if (column >= shape.columns) return;
  float x[most_streams];
  load_column(x, job.in[token] + column, shape);
  float logits[most_streams];
#pragma unroll
  for (int s = 0; s < most_streams; ++s) {
    const int at = job.wide_gates ? s * shape.columns + column : s;
    logits[s] = job.gates.present() && s < shape.streams ? job.gates.at(token, at, s) : 0;
  }
  float sum = 0;
#pragma unroll
  for (int s = 0; s < most_streams; ++s) {
    if (s >= shape.streams) break;
    sum = fmaf(job.gates.present() ? sigmoid(logits[s]) + job.epsilon : 1, x[s], sum);
  }
  job.out[token][column] = job.gates.present() ? sum : sum / shape.streams;
}

// Sinkhorn-Knopp. A warp calls this, and a lane holds one column of two rows.
__device__ __forceinline__ void balance_mixes(const WriteStreamsJob& job,
                                              float (&mixes)[most_streams][most_streams]) {
  constexpr int turn_rows = warp_lanes / most_streams;
  static_assert(2 * turn_rows == most_streams);
  const int streams = job.shape.streams;
  const int column = threadIdx.x % most_streams;
  const auto row = [](int i) -> int { return i * turn_rows + threadIdx.x / most_streams; };
  const auto real = [&](int i) { return row(i) < streams && column < streams; };
  float m[2];
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const int at = row(i) * streams + column;
    const float logit = real(i) ? job.mixes.at(blockIdx.x, at, at) : -INFINITY;
    const float weight = expf(logit - lane_max<most_streams>(logit));
    const float total = lane_sum<most_streams>(weight);
    m[i] = real(i) ? weight / total + job.epsilon : 0;
  }
  const auto divide = [&](int i, float sum) {
    if (real(i)) m[i] /= sum + job.epsilon;
  };
  for (int iteration = 0; iteration < job.iterations; ++iteration) {
    if (iteration > 0) {
      const float sums[2] = {lane_sum<most_streams>(m[0]), lane_sum<most_streams>(m[1])};
      divide(0, sums[0]);
      divide(1, sums[1]);
    }
    float sum = m[0] + m[1];
    sum += __shfl_xor_sync(all_lanes, sum, most_streams);
    sum += __shfl_xor_sync(all_lanes, sum, 2 * most_streams);
    divide(0, sum);
    divide(1, sum);
  }
  mixes[row(0)][column] = m[0];
  mixes[row(1)][column] = m[1];
}

// The grid is tokens by blocks that share a row's columns.
__global__ void __launch_bounds__(stream_threads, 4)
    write_streams(const __grid_constant__ WriteStreamsJob job) {
  __shared__ float gains[most_streams];
  __shared__ float mixes[most_streams][most_streams];
  admit_next_kernel();
  await_earlier_kernels();
  const StreamShape& shape = job.shape;
  const int token = blockIdx.x;
  const int own = threadIdx.x;
  if (own < shape.streams) {
    gains[own] = job.gates.present() ? 2 * sigmoid(job.gates.at(token, own, own)) : 1;
  }
  if (own < warp_lanes && job.mixes.present()) balance_mixes(job, mixes);
  __syncthreads();
  for (int column = blockIdx.y * stream_threads + own; column < shape.columns;
       column += gridDim.y * stream_threads) {
    float* out = job.out[token] + column;
    const float in = job.in[token][column];
    float x[most_streams] = {};
    if (job.gates.present()) load_column(x, out, shape);
#pragma unroll
    for (int s = 0; s < most_streams; ++s) {
      if (s >= shape.streams) break;
      float kept = x[s];
      if (job.mixes.present()) {
        kept = 0;
#pragma unroll
        for (int r = 0; r < most_streams; ++r) kept = fmaf(mixes[r][s], x[r], kept);
      }
      out[s * shape.columns] = job.gates.present() ? fmaf(gains[s], in, kept) : in;
    }
  }
}

// A block takes one stream of a token, and has read all of its key before it writes.
__global__ void __launch_bounds__(stream_threads) match_streams(const MatchStreamsJob job) {
  constexpr int warps = stream_threads / warp_lanes;
  __shared__ float warp_sums[warps];
  admit_next_kernel();
  await_earlier_kernels();
  const int token = blockIdx.x;
  const int columns = job.shape.columns;
  const int start = blockIdx.y * columns;
  float sum = 0;
#pragma unroll 4
  for (int at = threadIdx.x; at < columns; at += stream_threads) {
    sum = fmaf(job.key[token][start + at], job.query[token][start + at], sum);
  }
  sum = lane_sum(sum);
  if (threadIdx.x % warp_lanes == 0) warp_sums[threadIdx.x / warp_lanes] = sum;
  __syncthreads();
  const float match = lane_sum<warps>(warp_sums[threadIdx.x % warps]) / sqrtf(columns);
  const float root = sqrtf(clamped(fabsf(match), 1e-6F, INFINITY));
  const float share = sigmoid(match == 0 ? 0 : copysignf(root, match));
  for (int at = threadIdx.x; at < columns; at += stream_threads) {
    job.out[token][start + at] = share * job.value[token][at];
  }
}

}  // namespace

void launch(Launcher& launcher, const ReadStreamsJob& job) {
  launcher(read_streams, dim3(job.shape.tokens, units_for(job.shape.columns, stream_threads)),
           stream_threads, job);
}

void launch(Launcher& launcher, const WriteStreamsJob& job) {
  // Each block balances the mixes for itself, so a row is shared only as far as fills the GPU.
  const unsigned blocks = std::min(units_for(8 * launcher.gpu().processors, job.shape.tokens),
                                   units_for(job.shape.columns, stream_threads));
  launcher(write_streams, dim3(job.shape.tokens, blocks), stream_threads, job);
}

void launch(Launcher& launcher, const MatchStreamsJob& job) {
  launcher(match_streams, dim3(job.shape.tokens, job.shape.streams), stream_threads, job);
}

}  // namespace spw::cuda
