// Projections on the 8-bit tensor cores. Where rows and tokens make too few blocks to fill the GPU,
// several share the columns, and another kernel adds their sums in a fixed order.
#include <algorithm>
#include <span>

#include "int8_jobs.hpp"
#include "int8_tile.cuh"

namespace spw::cuda {
namespace {

using namespace int8;

constexpr int most_strips = 8;
// Blocks that run together take this many runs of tokens, so that the L2 cache serves most of their
// weights and of their tokens.
constexpr unsigned most_band_runs = 8;
// Tiles up to this wide wait for memory, and so want several blocks for each processor.
constexpr int narrow_strips = 4;
constexpr unsigned narrow_blocks_per_processor = 4;
constexpr unsigned least_part_steps = 4;

// How a tile's columns are shared. That sets the order of the sums, so it must not depend on the
// tile's neighbours.
struct Split {
  float* partial_sums;  // [parts, tokens, rows], unless there is one part
  unsigned parts;
  unsigned part_steps;
};

struct Int8Grid {
  ProjectJob job;
  int strips;  // of a run of tokens
  unsigned band_runs;
  Split splits[ProjectJob::most_tiles];
  Scaling scalings[ProjectJob::most_tiles];
  uint16_t step_bytes[ProjectJob::most_tiles];
  unsigned block_ends[ProjectJob::most_tiles];  // for one run of tokens
};

__device__ __forceinline__ void store_sums(const Sums<most_strips>& sums, const Tile& tile,
                                           int first_row, int first_token, int end_token) {
  int rows[4];
  float biases[4];
#pragma unroll
  for (int r = 0; r < 4; ++r) {
    rows[r] = first_row + r / 2 * half_rows + sum_row(r % 2 * 2);
    biases[r] = tile.bias != nullptr && rows[r] < tile.rows ? tile.bias[rows[r]] : 0;
  }
#pragma unroll
  for (int n = 0; n < most_strips; ++n) {
    if (first_token + n * strip >= end_token) break;
    // All loads come before the first store, so that they overlap.
    float earlier[8];
    const auto token = [&](int i) { return first_token + sum_token(n, i); };
    const auto inside = [&](int i) { return token(i) < end_token && rows[i / 2] < tile.rows; };
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      earlier[i] = tile.accumulate && inside(i) ? tile.out[token(i)][rows[i / 2]] : 0;
    }
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      if (!inside(i)) continue;
      tile.out[token(i)][rows[i / 2]] =
          fmaf(tile.scale, sums[n][i / 4][i % 4], biases[i / 2] + earlier[i]);
    }
  }
}

// A block's work. From the fastest index: a band's runs of tokens, parts, blocks of rows, tiles;
// and in y, bands.
struct Work {
  __device__ __forceinline__ Work(const Int8Grid& grid, unsigned index)
      : first_token((blockIdx.y * grid.band_runs + index % grid.band_runs) * grid.strips * strip) {
    index /= grid.band_runs;
    while (index >= grid.block_ends[tile]) ++tile;
    if (tile > 0) index -= grid.block_ends[tile - 1];
    part = index % grid.splits[tile].parts;
    first_row = index / grid.splits[tile].parts * tile_rows;
  }

  int first_token;
  int tile = 0;
  int part;
  int first_row;
};

// Rows and tokens beyond the last repeat it.
__device__ __forceinline__ Product start_product(const Int8Grid& grid, const Work& work) {
  const Packed& in = grid.job.in;
  const Tile& tile = grid.job.tiles[work.tile];
  const unsigned steps = grid.splits[work.tile].part_steps;
  const unsigned row = min(work.first_row + threadIdx.x / 2, tile.rows - 1U);
  start_row({tile.weights + row * tile.row_bytes, static_cast<unsigned>(tile.row_bytes),
             grid.step_bytes[work.tile], static_cast<uint16_t>(tile.type)},
            work.part * steps);
  if (threadIdx.x < grid.strips * strip) {
    shared_tile().tokens()[threadIdx.x].source =
        in.steps + min(work.first_token + threadIdx.x, in.tokens - 1U);
  }
  return {static_cast<unsigned>(in.columns),
          static_cast<unsigned>(in.tokens),
          grid.strips,
          work.part * steps,
          min((work.part + 1) * steps, units_for(in.columns, Int8Step::columns)),
          grid.scalings[work.tile]};
}

__global__ void __launch_bounds__(block_threads, 2)
    int8_matmul(const __grid_constant__ Int8Grid grid) {
  admit_next_kernel();
  const int tokens = grid.job.in.tokens;
  if (Work(grid, blockIdx.x).first_token >= tokens) return await_earlier_kernels();
  const Product product = start_product(grid, Work(grid, blockIdx.x));
  await_earlier_kernels();
  Sums<most_strips> sums = {};
  add_product(sums, product);

  const Work work(grid, concealed(blockIdx.x));
  Tile tile = grid.job.tiles[work.tile];
  if (const Split& split = grid.splits[work.tile]; split.parts > 1) {
    tile.out.data = reinterpret_cast<char*>(split.partial_sums + work.part * tokens * tile.rows);
    tile.out.stride = tile.rows * sizeof(float);
    tile.bias = nullptr, tile.accumulate = false, tile.scale = 1;
  }
  store_sums(sums, tile, work.first_row, work.first_token,
             min(work.first_token + grid.strips * strip, tokens));
}

void launch_grid(Launcher& launcher, const Int8Grid& grid, unsigned bands) {
  const ProjectJob& job = grid.job;
  launcher(int8_matmul, dim3(grid.block_ends[job.tile_count - 1] * grid.band_runs, bands),
           block_threads, grid, shared_bytes(grid.strips));
  FinishJob finish{.tokens = job.in.tokens};
  for (int i = 0; i < job.tile_count; ++i) {
    const Split& split = grid.splits[i];
    if (split.parts == 1) continue;
    finish.tiles[finish.tile_count++] = {job.tiles[i], split.partial_sums, split.parts};
  }
  if (finish.tile_count > 0) launch(launcher, finish);
}

}  // namespace

// No tile needs more, and for the fewest tokens it leaves room for neighbours.
uint64_t int8_scratch_bytes(const Gpu& gpu, uint64_t tokens) {
  return narrow_blocks_per_processor * gpu.processors * tile_rows * sizeof(float) *
         std::min<uint64_t>(2 * tokens, narrow_strips * strip);
}

void launch_int8(Launcher& launcher, const ProjectJob& job, void* scratch) {
  const Packed& in = job.in;
  const unsigned runs = units_for(in.tokens, most_strips * strip);
  const unsigned bands = units_for(runs, most_band_runs);
  const unsigned steps = units_for(in.columns, Int8Step::columns);
  const unsigned strips = strips_for(units_for(in.tokens, runs));
  const unsigned wanted_blocks =
      launcher.gpu().processors * (strips <= narrow_strips ? narrow_blocks_per_processor : 1);
  // A part's weights must outweigh the sums that it leaves.
  const unsigned most_parts = std::max(steps / std::max(least_part_steps, 2 * strips), 1U);
  const uint64_t room = int8_scratch_bytes(launcher.gpu(), in.tokens) / sizeof(float);

  Int8Grid grid{};
  grid.job.in = in;
  grid.strips = strips;
  grid.band_runs = units_for(runs, bands);
  uint64_t taken = 0;
  for (const Tile& tile : std::span(job.tiles, job.tile_count)) {
    const unsigned row_blocks = units_for(tile.rows, tile_rows);
    const unsigned part_steps =
        units_for(steps, std::clamp(wanted_blocks / runs / row_blocks, 1U, most_parts));
    const unsigned parts = units_for(steps, part_steps);
    const uint64_t sums = parts > 1 ? uint64_t{parts} * in.tokens * tile.rows : 0;
    if (taken + sums > room) {
      launch_grid(launcher, grid, bands);
      grid.job.tile_count = 0;
      taken = 0;
    }
    const int i = grid.job.tile_count++;
    grid.job.tiles[i] = tile;
    grid.splits[i] = {static_cast<float*>(scratch) + taken, parts, part_steps};
    grid.scalings[i] = scaling_of({tile.type});
    grid.step_bytes[i] = tile.row_bytes * Int8Step::columns / in.columns;
    grid.block_ends[i] = (i > 0 ? grid.block_ends[i - 1] : 0) + row_blocks * parts;
    taken += sums;
  }
  launch_grid(launcher, grid, bands);
}

}  // namespace spw::cuda
