// Experts on the 8-bit tensor cores. A block takes a group of pairs and 128 rows of their expert.
#include "curves.cuh"
#include "int8_jobs.hpp"
#include "int8_tile.cuh"
#include "rounding.cuh"

namespace spw::cuda {
namespace {

using namespace int8;

constexpr int group_strips = PairGroup::most_pairs / strip;

struct StageJob : Int8ExpertJob {
  Scaling scaling;
  unsigned in_rows;
  unsigned row_blocks;
};

// Turns the sums into the results of both matrices.
__device__ __forceinline__ void scale_sums(Sums<group_strips>& sums, const ExpertStage& stage,
                                           int expert, int block) {
#pragma unroll
  for (int r = 0; r < 4; ++r) {
    const ExpertMatrix& matrix = stage.halves[r / 2];
    const int row = stage.first_row(block, r / 2, half_rows) + sum_row(r % 2 * 2);
    const float bias =
        matrix.bias.data != nullptr && row < stage.rows ? matrix.bias[expert][row] : 0;
    const float scale = matrix.scale(expert);
#pragma unroll
    for (int n = 0; n < 2 * group_strips; ++n) {
      float& sum = sums[n / 2][r / 2][r % 2 * 2 + n % 2];
      sum = fmaf(sum, scale, bias);
    }
  }
}

// Two warps hold each 32 results that are rounded together, so they meet in shared memory.
__device__ __forceinline__ void store_inner(const Sums<group_strips>& sums, const StageJob& job,
                                            const PairGroup& group, int block) {
  using Results = float[half_rows + 4];  // padded to use all banks
  static_assert(PairGroup::most_pairs * sizeof(Results) <= sizeof(SharedTile::rows));
  auto* results = reinterpret_cast<Results*>(shared_tile().rows);
  __syncthreads();
#pragma unroll
  for (int n = 0; n < group_strips; ++n) {
    if (n * strip >= group.count) break;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      results[sum_token(n, i)][sum_row(i)] =
          gated_unit(job.stage.curve, sums[n][0][i], sums[n][1][i]);
    }
  }
  __syncthreads();
  constexpr int pair_threads = half_rows / 4;
  static_assert(block_threads / pair_threads == strip);
  const int row = threadIdx.x % pair_threads * 4;
  const int column = block * half_rows + row;
#pragma unroll 1
  for (int first = 0; first < group.count; first += strip) {
    const int pair = first + threadIdx.x / pair_threads;
    const float4 four = *reinterpret_cast<const float4*>(results[pair] + row);
    store_in_steps(job.inner, job.choices.pairs, group.first + pair, column,
                   {four.x, four.y, four.z, four.w}, pair < group.count && column < job.stage.rows);
  }
}

__device__ __forceinline__ void store_out(const Sums<group_strips>& sums, const StageJob& job,
                                          const PairGroup& group, int block) {
#pragma unroll
  for (int n = 0; n < 2 * group_strips; ++n) {
    const int pair = sum_token(n / 2, n % 2);
    if (pair >= group.count) continue;
    float* out = job.out[job.sorted.pairs[group.first + pair]];
#pragma unroll
    for (int r = 0; r < 4; ++r) {
      const int row = block * tile_rows + r / 2 * half_rows + sum_row(r % 2 * 2);
      if (row < job.stage.rows) out[row] = sums[n / 2][r / 2][r % 2 * 2 + n % 2];
    }
  }
}

__device__ __forceinline__ void multiply_group(Sums<group_strips>& sums, const StageJob& job,
                                               const PairGroup& group, int block) {
  const ExpertStage& stage = job.stage;
  const int half = threadIdx.x / half_threads;
  const ExpertMatrix& matrix = stage.halves[half];
  const int row = min(stage.first_row(block, half, half_rows) + source_row(), stage.rows - 1);
  const uint64_t address = job.choices.table[3 * group.expert + matrix.table_column];
  const int entry = group.first + min(threadIdx.x, group.count - 1U);
  const Int8Step* token =
      stage.gated ? job.tokens + job.sorted.pairs[entry] / job.choices.k : job.inner + entry;
  __syncthreads();
  constexpr int run_steps = ExpertMatrix::run_columns / Int8Step::columns;
  start_row(
      {reinterpret_cast<const char*>(address) + row * matrix.row_bytes,
       static_cast<unsigned>(matrix.row_bytes), static_cast<uint16_t>(matrix.run_bytes / run_steps),
       static_cast<uint16_t>(matrix.type)},
      0);
  if (threadIdx.x < PairGroup::most_pairs) shared_tile().tokens()[threadIdx.x].source = token;
  add_product(sums, {static_cast<unsigned>(stage.columns), job.in_rows, strips_for(group.count), 0,
                     units_for(stage.columns, Int8Step::columns), job.scaling});
}

// Only the device knows how much there is to do, so the blocks take turns at it.
__global__ void __launch_bounds__(block_threads, 2)
    int8_experts(const __grid_constant__ StageJob job) {
  admit_next_kernel();
  await_earlier_kernels();
  const ExpertStage& stage = job.stage;
#pragma unroll 1
  for (unsigned turn = blockIdx.x; turn < *job.sorted.group_count * job.row_blocks;
       turn += gridDim.x) {
    Sums<group_strips> sums = {};
    multiply_group(sums, job, job.sorted.groups[turn / job.row_blocks], turn % job.row_blocks);
    turn = concealed(turn);
    const PairGroup group = job.sorted.groups[turn / job.row_blocks];
    const int block = turn % job.row_blocks;
    scale_sums(sums, stage, group.expert, block);
    if (stage.gated) {
      store_inner(sums, job, group, block);
    } else {
      store_out(sums, job, group, block);
    }
  }
}

}  // namespace

void launch(Launcher& launcher, const Int8ExpertJob& job) {
  const ExpertStage& stage = job.stage;
  const StageJob whole{job, scaling_of({stage.halves[0].type, stage.halves[1].type}),
                       static_cast<unsigned>(job.choices.pairs / (stage.gated ? job.choices.k : 1)),
                       static_cast<unsigned>(stage.row_blocks(half_rows))};
  // Whole waves, whether a processor holds one block or two.
  launcher(int8_experts, 12 * launcher.gpu().processors, block_threads, whole,
           shared_bytes(group_strips));
}

}  // namespace spw::cuda
