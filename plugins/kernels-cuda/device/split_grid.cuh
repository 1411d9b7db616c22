// One launch for several tiles, in blocks of 128 rows by a run of tokens. Where those are too few
// to fill the GPU, several share the columns, and another kernel adds their sums in a fixed order.
#pragma once

#include <algorithm>
#include <span>

#include "common.cuh"

namespace spw::cuda {

// How a tile's columns are shared. That sets the order of the sums, so it must not depend on the
// tile's neighbours.
struct Split {
  float* partial_sums;  // [parts, tokens, rows], unless there is one part
  unsigned parts;
  unsigned part_steps;
};

struct SplitGrid {
  static constexpr int block_rows = 128;
  static constexpr int least_part_columns = 512;
  // A tile's blocks hold at most this many tokens for each processor, if they share columns.
  static constexpr int most_processor_tokens = 256;

  dim3 blocks() const {
    return {block_ends[job.tile_count - 1] * band_runs,
            units_for(job.in.tokens, static_cast<int>(band_runs) * run_tokens)};
  }

  ProjectJob job;
  int run_tokens;
  unsigned band_runs;
  Split splits[ProjectJob::most_tiles];
  unsigned block_ends[ProjectJob::most_tiles];  // for one run of tokens
};

// A block's work. From the fastest index: a band's runs of tokens, parts, blocks of rows, tiles;
// and in y, bands.
struct SplitWork {
  __device__ __forceinline__ SplitWork(const SplitGrid& grid, unsigned index)
      : first_token((blockIdx.y * grid.band_runs + index % grid.band_runs) * grid.run_tokens) {
    index /= grid.band_runs;
    while (index >= grid.block_ends[tile]) ++tile;
    if (tile > 0) index -= grid.block_ends[tile - 1];
    part = index % grid.splits[tile].parts;
    first_row = index / grid.splits[tile].parts * SplitGrid::block_rows;
  }

  int first_token;
  int tile = 0;
  int part;
  int first_row;
};

// A lane's sums[n][r / 2][r % 2 * 2 + i] is of the block's row `row_of(r)` and token `token_of(n,
// i)`.
template <int Products, class RowOf, class TokenOf>
__device__ __forceinline__ void store_sums(const float (&sums)[Products][2][4],
                                           const SplitGrid& grid, const SplitWork& work,
                                           RowOf row_of, TokenOf token_of) {
  const int tokens = grid.job.in.tokens;
  const int end_token = min(work.first_token + grid.run_tokens, tokens);
  Tile tile = grid.job.tiles[work.tile];
  if (const Split& split = grid.splits[work.tile]; split.parts > 1) {
    tile.out.data = reinterpret_cast<char*>(split.partial_sums + work.part * tokens * tile.rows);
    tile.out.stride = tile.rows * sizeof(float);
    tile.bias = nullptr, tile.accumulate = false, tile.scale = 1;
  }
  int rows[4];
  float biases[4];
#pragma unroll
  for (int r = 0; r < 4; ++r) {
    rows[r] = work.first_row + row_of(r);
    biases[r] = tile.bias != nullptr && rows[r] < tile.rows ? tile.bias[rows[r]] : 0;
  }
#pragma unroll
  for (int n = 0; n < Products; ++n) {
    const auto token = [&](int i) { return work.first_token + token_of(n, i % 2); };
    if (token(0) >= end_token) break;
    // All loads come before the first store, so that they overlap.
    float earlier[8];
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

struct SplitRule {
  int run_tokens;
  int step_columns;
  unsigned least_part_steps;
  unsigned blocks_per_processor;  // that one tile should make
};

// Calls `launch_grid(grid)` for as many tiles at a time as the scratch has room for.
template <class LaunchGrid>
void launch_split(Launcher& launcher, const ProjectJob& job, void* scratch, const SplitRule& rule,
                  LaunchGrid launch_grid) {
  // Blocks that run together take this many runs of tokens, so that the L2 cache serves most of
  // their weights and of their tokens.
  constexpr int most_band_runs = 8;
  const Packed& in = job.in;
  const unsigned runs = units_for(in.tokens, rule.run_tokens);
  const unsigned steps = units_for(in.columns, rule.step_columns);
  const unsigned wanted_blocks = launcher.gpu().processors * rule.blocks_per_processor;
  const unsigned most_parts = std::max(steps / rule.least_part_steps, 1U);
  const std::span tiles(job.tiles, job.tile_count);
  const int most_rows = std::ranges::max(tiles, {}, &Tile::rows).rows;
  const uint64_t room =
      split_scratch_bytes(launcher.gpu(), in.tokens, most_rows, in.columns) / sizeof(float);

  SplitGrid grid{
      {in, 0, {}}, rule.run_tokens, units_for(runs, units_for(runs, most_band_runs)), {}, {}};
  uint64_t taken = 0;
  const auto flush = [&] {
    launch_grid(grid);
    FinishJob finish{.tokens = in.tokens};
    for (int i = 0; i < grid.job.tile_count; ++i) {
      const Split& split = grid.splits[i];
      if (split.parts == 1) continue;
      finish.tiles[finish.tile_count++] = {grid.job.tiles[i], split.partial_sums, split.parts};
    }
    if (finish.tile_count > 0) launch(launcher, finish);
    grid.job.tile_count = 0;
    taken = 0;
  };
  for (const Tile& tile : tiles) {
    const unsigned row_blocks = units_for(tile.rows, SplitGrid::block_rows);
    const unsigned part_steps =
        units_for(steps, std::clamp(wanted_blocks / runs / row_blocks, 1U, most_parts));
    const unsigned parts = units_for(steps, part_steps);
    const uint64_t sums = parts > 1 ? uint64_t{parts} * in.tokens * tile.rows : 0;
    if (taken + sums > room) flush();
    const int i = grid.job.tile_count++;
    grid.job.tiles[i] = tile;
    grid.splits[i] = {static_cast<float*>(scratch) + taken, parts, part_steps};
    grid.block_ends[i] = (i > 0 ? grid.block_ends[i - 1] : 0) + row_blocks * parts;
    taken += sums;
  }
  flush();
}

}  // namespace spw::cuda
