// As matmul.cu, for more tokens. Their activations would outweigh the weights on the way from the
// L2 cache, so the four warps of a block take different rows and share them in shared memory.
#include "piece_products.cuh"
#include "split_grid.cuh"

namespace spw::cuda {
namespace {

constexpr int warp_rows = 32;
constexpr int block_threads = SplitGrid::block_rows / warp_rows * warp_lanes;
constexpr int octet = 8;  // the tokens of one product
constexpr int octets = 8;
constexpr int span_columns = 256;  // whole steps, with pieces of any size
constexpr unsigned least_part_spans = 4;
constexpr int stage_loads = 4;  // of a vector for each lane and octet
static_assert(stage_loads * warp_lanes == block_threads);

#if __CUDA_ARCH__ >= 800
constexpr int steps_prefetched = 2;
constexpr int line_bytes = 64;

// One is multiplied while the other arrives.
using Stages = uint4[2][octets][block_threads];

// A lane holds a piece of each of four rows, 8 apart. A step is the four pieces of a quad of lanes.
// Rows and tokens beyond the last repeat it, and past the end of a row the activations are zero.
template <class Block>
__device__ __forceinline__ void add_steps(const SplitGrid& grid, const SplitWork& work,
                                          Stages& stages, float (&sums)[octets][2][4]) {
  using P = Piece<Block>;
  constexpr int step_columns = 4 * P::size * group_weights;
  constexpr int step_stages = 2 * P::size / stage_loads;
  constexpr unsigned step_bytes = step_columns * sizeof(Block) / Block::weights;
  const Packed& in = grid.job.in;
  const Tile& tile = grid.job.tiles[work.tile];
  const unsigned lane = threadIdx.x % warp_lanes;
  const unsigned part_steps = grid.splits[work.tile].part_steps * (span_columns / step_columns);
  const unsigned first_step = work.part * part_steps;
  const unsigned end_step = min(first_step + part_steps, units_for(in.columns, step_columns));
  const auto row_at = [&](int row) {
    return tile.weights + min(work.first_row + row, tile.rows - 1) * tile.row_bytes;
  };
  const char* rows[4];
#pragma unroll
  for (int r = 0; r < 4; ++r) rows[r] = row_at(threadIdx.x - lane + r * 8 + lane / 4);
  const char* const own_row = row_at(threadIdx.x);
  const unsigned end_byte = min(end_step * step_bytes, static_cast<unsigned>(tile.row_bytes));
  const auto prefetch = [&](unsigned step) {
#pragma unroll
    for (unsigned at = 0; at < step_bytes; at += line_bytes) {
      if (step * step_bytes + at < end_byte) prefetch_line(own_row + step * step_bytes + at);
    }
  };
  const unsigned octet_vectors = in.groups * group_weights;
  const int last_octet = (in.tokens - 1 - work.first_token) / octet;
  const uint4* const fragments = in.fragments[static_cast<int>(P::shape)] +
                                 uint64_t{octet_vectors} * (work.first_token / octet) + threadIdx.x;
  const auto fetch = [&](unsigned stage) {
#pragma unroll
    for (int n = 0; n < octets; ++n) {
      start_copy<uint4>(&stages[stage % 2][n][threadIdx.x],
                        fragments + (min(n, last_octet) * octet_vectors + stage * block_threads),
                        true);
    }
  };
#pragma unroll
  for (int i = 0; i < steps_prefetched; ++i) prefetch(first_step + i);
  await_earlier_kernels();
  fetch(first_step * step_stages);

#pragma unroll 1
  for (unsigned step = first_step; step < end_step; ++step) {
    const unsigned index = min(step * 4 + lane % 4, in.columns / (P::size * group_weights) - 1U);
    const P pieces[4] = {P(rows[0], index), P(rows[1], index), P(rows[2], index),
                         P(rows[3], index)};
    prefetch(step + steps_prefetched);
#pragma unroll
    for (int load = 0; load < 2 * P::size; ++load) {
      const unsigned stage = step * step_stages + load / stage_loads;
      if (load % stage_loads == 0) {
        finish_copies();
        __syncthreads();
        if (stage + 1 < end_step * step_stages) fetch(stage + 1);
      }
      uint4 inputs[octets];
#pragma unroll
      for (int n = 0; n < octets; ++n) {
        inputs[n] = stages[stage % 2][n][load % stage_loads * warp_lanes + lane];
      }
      multiply_load(pieces, load, inputs, sums);
    }
  }
}
#endif

__global__ void __launch_bounds__(block_threads, 2)
    wide_matmul([[maybe_unused]] const __grid_constant__ SplitGrid grid) {
#if __CUDA_ARCH__ >= 800
  __shared__ Stages stages;
  admit_next_kernel();
  const SplitWork work(grid, blockIdx.x);
  if (work.first_token >= grid.job.in.tokens) return await_earlier_kernels();
  float sums[octets][2][4] = {};
  visit_format(Formats{}, grid.job.tiles[work.tile].type, [&](auto tag) {
    using Block = typename decltype(tag)::Type;
    if constexpr (Block::quantised) {
      add_steps<Block>(grid, work, stages, sums);
    }
  });
  const int lane = threadIdx.x % warp_lanes;
  store_sums(
      sums, grid, work,
      [&](int r) { return static_cast<int>(threadIdx.x) - lane + r * 8 + lane / 4; },
      [&](int n, int i) { return n * octet + lane % 4 * 2 + i; });
#endif
}

}  // namespace

// With room for some neighbours, since each launch ends with a wave that is not full.
uint64_t split_scratch_bytes(const Gpu& gpu, uint64_t tokens, uint64_t rows, uint64_t columns) {
  const uint64_t parts =
      units_for(columns, span_columns) * span_columns / SplitGrid::least_part_columns;
  if (parts < 2) return 0;
  const uint64_t processor_tokens =
      std::min<uint64_t>(4 * tokens, SplitGrid::most_processor_tokens);
  return sizeof(float) * std::min(8 * parts * tokens * rows,
                                  3 * processor_tokens * gpu.processors * SplitGrid::block_rows);
}

void launch_wide_matmul(Launcher& launcher, const ProjectJob& job, void* scratch) {
  const SplitRule rule{octets * octet, span_columns, least_part_spans, 1};
  launch_split(launcher, job, scratch, rule, [&](const SplitGrid& grid) {
    launcher(wide_matmul, grid.blocks(), block_threads, grid);
  });
}

}  // namespace spw::cuda
