// Experts of a few tokens, in two launches. Each block rounds its input to 8 bits for itself while
// its first weights arrive, which is quicker than another launch.
#include "curves.cuh"
#include "dots.cuh"
#include "expert_jobs.hpp"
#include "staging.cuh"

namespace spw::cuda {
namespace {

constexpr int block_threads = staging_threads;
constexpr int half_threads = block_threads / 2;
constexpr int block_warps = block_threads / warp_lanes;
constexpr int row_lanes = 16;  // that share two rows
constexpr int half_rows = half_threads / row_lanes * paired_rows;
constexpr uint64_t prefetched_bytes = 512;  // of each row

// Stages this thread's group, times the factor. Returns the sum of the squares before that.
__device__ __forceinline__ float stage_group(Staged& staged, const PairJob& job, const float* row,
                                             int column) {
  const int left = job.stage.columns - column;
  if (left <= 0) return 0;
  float x[group_weights];
  load_group(x, row + column, left);
  float squares = 0;
  if (job.factor != nullptr) {
    float factors[group_weights];
    load_group(factors, job.factor + column, left);
#pragma unroll
    for (int i = 0; i < group_weights; ++i) {
      squares = fmaf(x[i], x[i], squares);
      x[i] *= factors[i];
    }
  }
  stage_quants(staged, x);
  if ((float_types >> job.stage.halves[0].type | float_types >> job.stage.halves[1].type) & 1) {
    stage_floats(staged, x);
  }
  return squares;
}

// The grid is pairs by blocks of rows.
__global__ void __launch_bounds__(block_threads, 3)
    expert_matvec(const __grid_constant__ PairJob job) {
  const ExpertStage& stage = job.stage;
  // In this order, the choices are final by the time that the second stage starts.
  if (stage.gated) {
    const int ahead = threadIdx.x * 8;
    if (ahead < 3 * job.choices.expert_count) prefetch_line(job.choices.table + ahead);
    if (job.factor != nullptr && 2 * ahead < stage.columns) prefetch_line(job.factor + 2 * ahead);
    await_earlier_kernels();
  }
  admit_next_kernel();
  const int pair = job.first + blockIdx.x;
  const int expert = __ldcg(job.choices.experts + pair);
  const int half = threadIdx.x / half_threads;
  const ExpertMatrix& matrix = stage.halves[half];
  const auto* weights =
      reinterpret_cast<const char*>(__ldcg(job.choices.table + 3 * expert + matrix.table_column));
  if (weights == nullptr) return await_earlier_kernels();

  Share share{{}, threadIdx.x % row_lanes, row_lanes, stage.columns};
  const int first_row = stage.first_row(blockIdx.y, half, half_rows) +
                        threadIdx.x % half_threads / row_lanes * paired_rows;
#pragma unroll
  for (int r = 0; r < paired_rows; ++r) {
    share.rows[r] = weights + min(first_row + r, stage.rows - 1) * matrix.row_bytes;
    const unsigned ahead = share.first * 64;
    if (ahead < min(matrix.row_bytes, prefetched_bytes)) prefetch_line(share.rows[r] + ahead);
  }
  const int row = first_row + share.first;
  const bool writes = share.first < paired_rows && row < stage.rows;
  const float bias = writes && matrix.bias.data != nullptr ? matrix.bias[expert][row] : 0;
  await_earlier_kernels();

  __shared__ Staged staged;
  __shared__ float warp_squares[block_warps];
  const float* in = job.in[stage.gated ? pair / job.choices.k : blockIdx.x];
  float squares = 0;
  float sums[paired_rows][1] = {};
#pragma unroll 1
  for (int first = 0; first < stage.columns; first += staged_columns) {
    if (first > 0) __syncthreads();
    squares += lane_sum(stage_group(staged, job, in, first + threadIdx.x * group_weights));
    if (threadIdx.x % warp_lanes == 0) warp_squares[threadIdx.x / warp_lanes] = squares;
    __syncthreads();
    const int columns = min(staged_columns, stage.columns - first);
    add_products(matrix.type, staged.packed(columns), share, sums);
#pragma unroll
    for (const char*& next : share.rows) {
      next += staged_columns / ExpertMatrix::run_columns * matrix.run_bytes;
    }
  }
#pragma unroll
  for (float(&sum)[1] : sums) sum[0] = lane_sum<row_lanes>(sum[0]);
  const float sum = (share.first == 0 ? sums[0][0] : sums[1][0]) * matrix.scale(expert);
  if (!stage.gated) {
    if (writes) job.out[pair][row] = sum + bias;
    return;
  }
  // The norm is one number for the whole row, so it may come after the products.
  squares = lane_sum<block_warps>(warp_squares[threadIdx.x % block_warps]);
  const float norm = job.factor != nullptr ? rsqrtf(squares / stage.columns + job.epsilon) : 1;
  const float total = fmaf(sum, norm, bias);
  __shared__ float ups[half_threads];
  if (half == 1) ups[threadIdx.x - half_threads] = total;
  __syncthreads();
  if (half == 0 && writes)
    job.out[blockIdx.x][row] = gated_unit(stage.curve, total, ups[threadIdx.x]);
}

}  // namespace

void launch(Launcher& launcher, const PairJob& job) {
  launcher(expert_matvec, dim3(job.count, job.stage.row_blocks(half_rows)), block_threads, job);
}

}  // namespace spw::cuda
