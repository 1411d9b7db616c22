// Projections of up to 32 tokens, on the BF16 tensor cores.
#include "piece_products.cuh"
#include "tile_grid.cuh"

namespace spw::cuda {
namespace {

constexpr int block_warps = 8;
constexpr int warp_rows = 32;
constexpr int octet = 8;  // the tokens of one product

#if __CUDA_ARCH__ >= 800
// A lane holds a piece of each of four rows, 8 apart. A step is the four pieces of a quad of lanes.
template <class Block, int Octets>
__device__ __forceinline__ void add_steps(const Packed& in, const char* const (&rows)[4],
                                          unsigned first_step, unsigned stride,
                                          float (&sums)[Octets][2][4]) {
  using P = Piece<Block>;
  const unsigned lane = threadIdx.x % warp_lanes;
  const unsigned count = in.columns / (P::size * group_weights);
  const unsigned octet_vectors = in.groups * group_weights;
  const uint4* fragments = in.fragments[static_cast<int>(P::shape)] + lane;
#pragma unroll 1
  for (unsigned step = first_step; step * 4 < count; step += stride) {
    // Past the end of the row the activations are zero.
    const unsigned index = min(step * 4 + lane % 4, count - 1);
    const P pieces[4] = {P(rows[0], index), P(rows[1], index), P(rows[2], index),
                         P(rows[3], index)};
    const uint4* loads = fragments + step * P::size * 2 * warp_lanes;
#pragma unroll
    for (int load = 0; load < 2 * P::size; ++load) {
      uint4 inputs[Octets];
#pragma unroll
      for (int n = 0; n < Octets; ++n) inputs[n] = loads[n * octet_vectors + load * warp_lanes];
      multiply_load(pieces, load, inputs, sums);
    }
  }
}
#endif

template <int Octets, int Blocks, uint64_t Types>
__global__ void __launch_bounds__(block_warps* warp_lanes, Blocks)
    matmul([[maybe_unused]] const __grid_constant__ TileGrid grid) {
#if __CUDA_ARCH__ >= 800
  admit_next_kernel();
  const BlockRows own = own_rows(grid, block_warps * warp_rows);
  const Tile& tile = own.tile;
  const int warp = threadIdx.x / warp_lanes;
  const int lane = threadIdx.x % warp_lanes;
  const int sharing = 1 << own.sharing_log2;
  const int first_row = (warp >> own.sharing_log2) * warp_rows;
  const int share = warp & (sharing - 1);
  const char* rows[4];
#pragma unroll
  for (int r = 0; r < 4; ++r) {
    rows[r] = own.weights + min(first_row + r * 8 + lane / 4, own.count - 1) * tile.row_bytes;
  }
  await_earlier_kernels();

  float sums[Octets][2][4] = {};
  visit_format(Formats{}, tile.type, [&](auto tag) {
    using Block = typename decltype(tag)::Type;
    if constexpr (Block::quantised && (Types >> Block::type & 1) != 0) {
      add_steps<Block>(grid.job.in, rows, share, sharing, sums);
    }
  });

  constexpr int tokens = Octets * octet;
  __shared__ float warp_sums[block_warps][tokens][warp_rows + 4];  // padded to use all banks
#pragma unroll
  for (int i = 0; i < 2 * Octets * 4; ++i) {
    const int strip = i / 4 % 2;
    warp_sums[warp][i / 8 * octet + lane % 4 * 2 + i % 2][strip * 16 + i / 2 % 2 * 8 + lane / 4] =
        sums[i / 8][strip][i % 4];
  }
  __syncthreads();
  if (first_row + lane >= own.count) return;
  const int row = own.first + first_row + lane;
  const float bias = tile.bias != nullptr ? tile.bias[row] : 0;
  const int own_tokens = grid.job.in.tokens;
  // Two at a time, so that their loads overlap.
  for (int first = 2 * share; first < own_tokens; first += 2 * sharing) {
    float* outs[2];
    float totals[2];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      outs[i] = tile.out[min(first + i, own_tokens - 1)] + row;
      totals[i] = bias + (tile.accumulate ? *outs[i] : 0);
    }
    for (int other = warp - share; other < warp - share + sharing; ++other) {
      totals[0] = fmaf(tile.scale, warp_sums[other][first][lane], totals[0]);
      totals[1] = fmaf(tile.scale, warp_sums[other][first + 1][lane], totals[1]);
    }
    *outs[0] = totals[0];
    if (first + 1 < own_tokens) *outs[1] = totals[1];
  }
#endif
}

template <uint64_t Types>
void launch_tiles(Launcher& launcher, const ProjectJob& all) {
  const ProjectJob job = tiles_of_types(all, Types);
  if (job.tile_count == 0) return;
  const bool narrow = job.in.tokens <= fragment_tokens / 2;
  // Warps that take different rows share the activations that they load, so rows are split between
  // warps only as far as it takes to fill the GPU.
  const unsigned wanted_warps = block_warps * launcher.gpu().processors;
  const TileGrid grid(job, block_warps * warp_rows, [&](const Tile& tile) {
    const unsigned warps = units_for(tile.rows, warp_rows);
    int log2 = 0;
    while (1 << log2 < block_warps && warps << log2 < wanted_warps) ++log2;
    return log2;
  });
  launcher(narrow ? matmul<fragment_tokens / octet / 2, 2, Types>
                  : matmul<fragment_tokens / octet, 1, Types>,
           grid.blocks(), block_warps * warp_lanes, grid);
}

}  // namespace

void launch_matmul(Launcher& launcher, const ProjectJob& job) {
  launch_tiles<usual_types>(launcher, job);
  launch_tiles<apart_types>(launcher, job);
}

}  // namespace spw::cuda
