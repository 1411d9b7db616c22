// Projections on the 8-bit tensor cores.
#include "int8_jobs.hpp"
#include "int8_tile.cuh"
#include "split_grid.cuh"

namespace spw::cuda {
namespace {

using namespace int8;

constexpr int most_strips = 8;
// Tiles up to this wide wait for memory, and so want several blocks for each processor.
constexpr int narrow_strips = 4;
constexpr unsigned narrow_blocks = SplitGrid::most_processor_tokens / (narrow_strips * strip);
constexpr unsigned least_part_steps = SplitGrid::least_part_columns / Int8Step::columns;
static_assert(tile_rows == SplitGrid::block_rows);

struct Int8Grid : SplitGrid {
  Scaling scalings[ProjectJob::most_tiles];
  uint16_t step_bytes[ProjectJob::most_tiles];
};

// Rows and tokens beyond the last repeat it.
__device__ __forceinline__ Product start_product(const Int8Grid& grid, const SplitWork& work) {
  const Packed& in = grid.job.in;
  const Tile& tile = grid.job.tiles[work.tile];
  const unsigned steps = grid.splits[work.tile].part_steps;
  const unsigned row = min(work.first_row + threadIdx.x / 2, tile.rows - 1U);
  start_row({tile.weights + row * tile.row_bytes, static_cast<unsigned>(tile.row_bytes),
             grid.step_bytes[work.tile], static_cast<uint16_t>(tile.type)},
            work.part * steps);
  if (threadIdx.x < grid.run_tokens) {
    shared_tile().tokens()[threadIdx.x].source =
        in.steps + min(work.first_token + threadIdx.x, in.tokens - 1U);
  }
  return {static_cast<unsigned>(in.columns),
          static_cast<unsigned>(in.tokens),
          grid.run_tokens / strip,
          work.part * steps,
          min((work.part + 1) * steps, units_for(in.columns, Int8Step::columns)),
          grid.scalings[work.tile]};
}

__global__ void __launch_bounds__(block_threads, 2)
    int8_matmul(const __grid_constant__ Int8Grid grid) {
  admit_next_kernel();
  if (SplitWork(grid, blockIdx.x).first_token >= grid.job.in.tokens) return await_earlier_kernels();
  const Product product = start_product(grid, SplitWork(grid, blockIdx.x));
  await_earlier_kernels();
  Sums<most_strips> sums = {};
  add_product(sums, product);
  store_sums(
      sums, grid, SplitWork(grid, concealed(blockIdx.x)),
      [](int r) { return r / 2 * half_rows + sum_row(r % 2 * 2); },
      [](int n, int i) { return sum_token(n, i); });
}

}  // namespace

void launch_int8(Launcher& launcher, const ProjectJob& job, void* scratch) {
  const int strips =
      strips_for(units_for(job.in.tokens, units_for(job.in.tokens, most_strips * strip)));
  // A part's weights must outweigh the sums that it leaves.
  const SplitRule rule{strips * strip, Int8Step::columns, std::max(least_part_steps, 2U * strips),
                       strips <= narrow_strips ? narrow_blocks : 1};
  launch_split(launcher, job, scratch, rule, [&](const SplitGrid& split) {
    Int8Grid grid{split, {}, {}};
    for (int i = 0; i < grid.job.tile_count; ++i) {
      const Tile& tile = grid.job.tiles[i];
      grid.scalings[i] = scaling_of({tile.type});
      grid.step_bytes[i] = tile.row_bytes * Int8Step::columns / job.in.columns;
    }
    launcher(int8_matmul, grid.blocks(), block_threads, grid, shared_bytes(strips));
  });
}

}  // namespace spw::cuda
