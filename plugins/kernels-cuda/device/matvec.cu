// Projections of a few tokens, at the speed of the memory. A warp takes two rows; long rows are
// shared between the warps of a block. The order of the sums depends on a row's length and type
// alone.
#include <algorithm>

#include "dots.cuh"
#include "tile_grid.cuh"

namespace spw::cuda {
namespace {

constexpr int block_warps = 4;
constexpr int warp_rows = paired_rows;
constexpr int warp_columns = 2048;  // a piece of the largest size for each lane
constexpr int few_blocks = 32;
constexpr int line_bytes = 64;

// With a fourth block on a processor, the code for sm_75 would spill registers.
#if __CUDA_ARCH__ < 800
constexpr int most_blocks_of_few = 3;
#else
constexpr int most_blocks_of_few = 4;
#endif

template <int Tokens, int Blocks, uint64_t Types>
__global__ void __launch_bounds__(block_warps* warp_lanes,
                                  Tokens == 1 ? Blocks : std::min(Blocks, most_blocks_of_few))
    matvec(const __grid_constant__ TileGrid grid) {
  admit_next_kernel();
  const auto [tile, weights, first_row, rows, sharing_log2] =
      own_rows(grid, block_warps * warp_rows);
  const Packed& in = grid.job.in;
  const int thread = threadIdx.x;

  Share share;
  share.row_columns = in.columns;
  share.step = warp_lanes << sharing_log2;
  share.first = thread & (share.step - 1);
  const int warp = thread / warp_lanes;
#pragma unroll
  for (int r = 0; r < warp_rows; ++r) {
    const int row = min((warp >> sharing_log2) * warp_rows + r, rows - 1);
    share.rows[r] = weights + row * tile.row_bytes;
  }
  const int out_row = thread / Tokens;
  const int out_token = blockIdx.y * Tokens + thread % Tokens;
  const bool writes = out_row < rows && out_token < in.tokens;
  // A few long rows have too few loads in flight to hide the memory's latency.
  if (gridDim.x <= few_blocks) {
#pragma unroll 1
    for (unsigned at = thread * line_bytes; at < rows * tile.row_bytes;
         at += blockDim.x * line_bytes) {
      prefetch_line(weights + at);
    }
  }
  await_earlier_kernels();
  const float earlier = writes && tile.accumulate ? tile.out[out_token][first_row + out_row] : 0;

  float sums[warp_rows][Tokens] = {};
  add_products<Types>(tile.type, in, share, sums);

  __shared__ float warp_sums[block_warps][warp_rows][Tokens];
#pragma unroll
  for (int i = 0; i < warp_rows * Tokens; ++i) {
    const float sum = lane_sum(sums[i / Tokens][i % Tokens]);
    if (thread % warp_lanes == 0) warp_sums[warp][i / Tokens][i % Tokens] = sum;
  }
  __syncthreads();
  if (!writes) return;
  float total = tile.bias != nullptr ? tile.bias[first_row + out_row] : 0;
  const int first_warp = out_row / warp_rows << sharing_log2;
#pragma unroll 1
  for (int i = 0; i < 1 << sharing_log2; ++i) {
    total =
        fmaf(tile.scale, warp_sums[first_warp + i][out_row % warp_rows][thread % Tokens], total);
  }
  tile.out[out_token][first_row + out_row] = earlier + total;
}

template <int Tokens, int Blocks, uint64_t Types>
void launch_tiles(Launcher& launcher, const ProjectJob& all) {
  const ProjectJob job = tiles_of_types(all, Types);
  if (job.tile_count == 0) return;
  const TileGrid grid(job, block_warps * warp_rows, [&](const Tile& tile) {
    // F32 is for routers, whose few rows would leave most of the GPU idle.
    const int length = job.in.columns * (tile.type == SPW_TYPE_F32 ? 4 : 1);
    return length <= warp_columns ? 0 : length <= 2 * warp_columns ? 1 : 2;
  });
  launcher(matvec<Tokens, Blocks, Types>, dim3(grid.blocks(), units_for(job.in.tokens, Tokens)),
           block_warps * warp_lanes, grid);
}

}  // namespace

void launch_matvec(Launcher& launcher, const ProjectJob& job) {
  if (job.in.tokens == 1) return launch_tiles<1, 6, Formats::mask>(launcher, job);
  launch_tiles<few_tokens, 4, usual_types>(launcher, job);
  launch_tiles<few_tokens, 3, apart_types>(launcher, job);
}

}  // namespace spw::cuda
