// One launch for several tiles: which rows of which tile a block takes.
#pragma once

#include "common.cuh"

namespace spw::cuda {

// These have kernels of their own. In one with the rest, they make every format spill registers.
inline constexpr uint64_t apart_types = FormatList<Q2_0, NVFP4>::mask;
inline constexpr uint64_t usual_types = Formats::mask & ~apart_types;

inline ProjectJob tiles_of_types(const ProjectJob& all, uint64_t types) {
  ProjectJob job = all;
  job.tile_count = 0;
  for (int i = 0; i < all.tile_count; ++i) {
    if ((types >> all.tiles[i].type & 1) != 0) job.tiles[job.tile_count++] = all.tiles[i];
  }
  return job;
}

struct TileGrid {
  // A block takes `most_rows` rows, halved each time that twice the warps share a row. That sets
  // the order of the sums, so `sharing_log2_of(tile)` must not look at the tile's neighbours.
  template <class Sharing>
  TileGrid(const ProjectJob& tiles, int most_rows, Sharing sharing_log2_of) : job(tiles) {
    unsigned end = 0;
    for (int i = 0; i < job.tile_count; ++i) {
      sharing_log2[i] = sharing_log2_of(job.tiles[i]);
      block_ends[i] = end += units_for(job.tiles[i].rows, most_rows >> sharing_log2[i]);
    }
  }
  unsigned blocks() const { return block_ends[job.tile_count - 1]; }

  ProjectJob job;
  unsigned block_ends[ProjectJob::most_tiles] = {};
  uint8_t sharing_log2[ProjectJob::most_tiles] = {};
};

struct BlockRows {
  const Tile& tile;
  const char* weights;
  int first;
  int count;
  int sharing_log2;
};

__device__ __forceinline__ BlockRows own_rows(const TileGrid& grid, int most_rows) {
  int which = 0;
  while (blockIdx.x >= grid.block_ends[which]) ++which;
  const Tile& tile = grid.job.tiles[which];
  const int sharing_log2 = grid.sharing_log2[which];
  const int block_rows = most_rows >> sharing_log2;
  const int first = (blockIdx.x - (which == 0 ? 0 : grid.block_ends[which - 1])) * block_rows;
  const int count = min(block_rows, tile.rows - first);
  const char* weights = tile.weights + first * tile.row_bytes;
  return {tile, weights, first, count, sharing_log2};
}

}  // namespace spw::cuda
