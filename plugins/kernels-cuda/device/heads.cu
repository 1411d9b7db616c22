// Projections with a matrix for each head. A few tokens read the weights as they are stored. For
// more they are expanded to BF16, and go to the tensor cores.
#include "dots.cuh"
#include "head_jobs.hpp"
#include "staging.cuh"
#include "tensor_cores.cuh"

namespace spw::cuda {
namespace {

static_assert(HeadsJob::most_size <= staged_columns);
constexpr int short_row_lanes = 8;

// That share two rows. Heads with long rows are few, and would otherwise leave most of a GPU idle.
__host__ __device__ int lanes_of_rows(const HeadsJob& job) {
  return job.columns >= 2048 ? warp_lanes : short_row_lanes;
}

// Beyond a head's last row, that row again.
__device__ __forceinline__ const char* weight_row(const HeadsJob& job, int head, int row) {
  return job.weights + (head * job.rows + min(row, job.rows - 1)) * job.row_bytes;
}

// The grid is tokens by blocks of rows by heads.
__global__ void __launch_bounds__(staging_threads, 3)
    head_matvec(const __grid_constant__ HeadsJob job) {
  __shared__ Staged staged;
  admit_next_kernel();
  const int token = blockIdx.x;
  const int head = blockIdx.z;
  const unsigned row_lanes = lanes_of_rows(job);
  const int first_row = (blockIdx.y * staging_threads + threadIdx.x) / row_lanes * paired_rows;
  Share share{{}, threadIdx.x % row_lanes, row_lanes, job.columns};
#pragma unroll
  for (int r = 0; r < paired_rows; ++r) {
    share.rows[r] = weight_row(job, head, first_row + r);
    if (share.first * 64 < job.row_bytes) prefetch_line(share.rows[r] + share.first * 64);
  }
  await_earlier_kernels();

  if (const int column = threadIdx.x * group_weights; column < job.columns) {
    float x[group_weights];
    load_group(x, job.in[token] + head * job.in_head_size + column, job.columns - column);
    if (float_types >> job.type & 1) {
      stage_floats(staged, x);
    } else {
      stage_quants(staged, x);
    }
  }
  __syncthreads();
  float sums[paired_rows][1] = {};
  add_products(job.type, staged.packed(job.columns), share, sums);
#pragma unroll
  for (int r = 0; r < paired_rows; ++r) {
    const float sum =
        row_lanes == warp_lanes ? lane_sum(sums[r][0]) : lane_sum<short_row_lanes>(sums[r][0]);
    if (share.first == r && first_row + r < job.rows)
      job.out[token][head * job.rows + first_row + r] = sum;
  }
}

// A block is two warps by two.
constexpr int matmul_threads = 4 * warp_lanes;
constexpr int warp_tokens = 32;
constexpr int warp_rows = 64;

// Takes BF16 weights. The grid is blocks of tokens and of rows, by heads. A sum does not care which
// lane holds which column, so a lane loads 8 neighbouring ones of both sides.
__global__ void __launch_bounds__(matmul_threads, 3)
    head_matmul([[maybe_unused]] const __grid_constant__ HeadsJob job) {
#if __CUDA_ARCH__ >= 800
  admit_next_kernel();
  await_earlier_kernels();
  const int head = blockIdx.y;
  const int warp = threadIdx.x / warp_lanes;
  const int lane = threadIdx.x % warp_lanes;
  const unsigned row_blocks = units_for(job.rows, 2 * warp_rows);
  const int first_token = (blockIdx.x / row_blocks * 2 + warp / 2) * warp_tokens;
  const int first_row = (blockIdx.x % row_blocks * 2 + warp % 2) * warp_rows;
  if (first_token >= job.tokens || first_row >= job.rows) return;
  const bool whole = job.in.aligned(16) && job.in_head_size % 4 == 0;

  float sums[warp_tokens / 16][warp_rows / 8][4] = {};
#pragma unroll 1
  for (int first = 0; first < job.columns; first += 32) {
    const int column = first + lane % 4 * 8;
    uint4 weights[warp_rows / 8];
#pragma unroll
    for (int n = 0; n < warp_rows / 8; ++n) {
      const char* row = weight_row(job, head, first_row + n * 8 + lane / 4);
      weights[n] = column < job.columns ? reinterpret_cast<const uint4*>(row)[column / 8] : uint4{};
    }
#pragma unroll
    for (int strip = 0; strip < warp_tokens / 16; ++strip) {
      unsigned inputs[2][4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int token = min(first_token + strip * 16 + i % 2 * 8 + lane / 4, job.tokens - 1);
        const float4 x = load_four(job.in[token] + head * job.in_head_size, column + i / 2 * 4,
                                   job.columns, whole);
        inputs[i / 2][i % 2] = bf16_pair(x.x, x.y);
        inputs[i / 2][i % 2 + 2] = bf16_pair(x.z, x.w);
      }
#pragma unroll
      for (int n = 0; n < warp_rows / 8; ++n) {
        multiply_add_bf16(sums[strip][n], inputs[0], weights[n].x, weights[n].y);
        multiply_add_bf16(sums[strip][n], inputs[1], weights[n].z, weights[n].w);
      }
    }
  }
#pragma unroll
  for (int i = 0; i < warp_tokens / 8; ++i) {
    const int token = first_token + i * 8 + lane / 4;
#pragma unroll
    for (int n = 0; n < warp_rows / 8; ++n) {
      const int row = first_row + n * 8 + lane % 4 * 2;
      if (token >= job.tokens || row >= job.rows) continue;
      store_two(job.out[token] + head * job.rows + row,
                {sums[i / 2][n][i % 2 * 2], sums[i / 2][n][i % 2 * 2 + 1]});
    }
  }
#endif
}

// F32 weights stay F32, as in a projection.
bool wants_tensor_cores(const Gpu& gpu, const HeadsJob& job) {
  return gpu.capability >= 80 && job.tokens > 2 * few_tokens && job.type != SPW_TYPE_F32;
}

uint64_t weight_count(const HeadsJob& job) {
  return static_cast<uint64_t>(job.heads) * job.rows * job.columns;
}

}  // namespace

uint64_t scratch_bytes(const Gpu& gpu, const HeadsJob& job) {
  const bool expands = wants_tensor_cores(gpu, job) && job.type != SPW_TYPE_BF16;
  return expands ? weight_count(job) * sizeof(uint16_t) : 0;
}

void launch(Launcher& launcher, HeadsJob job, void* scratch) {
  if (!wants_tensor_cores(launcher.gpu(), job) || job.columns % 8 != 0 || job.rows % 2 != 0) {
    const int block_rows = staging_threads / lanes_of_rows(job) * paired_rows;
    launcher(head_matvec, dim3(job.tokens, units_for(job.rows, block_rows), job.heads),
             staging_threads, job);
    return;
  }
  if (job.type != SPW_TYPE_BF16) {
    launch(launcher, ExpandJob{scratch, SPW_TYPE_BF16, job.weights, job.type, weight_count(job)});
    job.weights = static_cast<const char*>(scratch);
    job.row_bytes = job.columns * sizeof(uint16_t);
  }
  const unsigned blocks =
      units_for(job.tokens, 2 * warp_tokens) * units_for(job.rows, 2 * warp_rows);
  launcher(head_matmul, dim3(blocks, job.heads), matmul_threads, job);
}

}  // namespace spw::cuda
