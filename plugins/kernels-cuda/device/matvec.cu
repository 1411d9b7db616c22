// Projections of a few tokens, at the speed of the memory. A warp takes two rows; long rows are
// shared between the warps of a block. The order of the sums depends on the row length alone.
#include "pieces.cuh"
#include "tile_grid.cuh"

namespace spw::cuda {
namespace {

constexpr int block_warps = 4;
constexpr int warp_rows = 2;
constexpr int warp_columns = 2048;  // a piece of the largest size for each lane

// One thread's part of its warp's rows: units first, first + step, and so on.
struct Share {
  const char* rows[warp_rows];
  unsigned first;
  unsigned step;
};

template <int Tokens>
__device__ __forceinline__ unsigned input_row(const Packed& in, int token) {
  return Tokens == 1 ? 0 : min(blockIdx.y * Tokens + token, in.tokens - 1U);
}

template <class Block, int Tokens>
__device__ __forceinline__ void add_quantised(const Packed& in, const Share& share,
                                              float (&sums)[warp_rows][Tokens]) {
  using P = Piece<Block>;
  const unsigned count = in.columns / (P::size * group_weights);
#pragma unroll 1
  for (unsigned index = share.first; index < count; index += share.step) {
    const P pieces[warp_rows] = {P(share.rows[0], index), P(share.rows[1], index)};
    const unsigned first_place = group_place(P::group_of(index, 0));
#pragma unroll
    for (int i = 0; i < P::size; ++i) {
#pragma unroll
      for (int token = 0; token < Tokens; ++token) {
        const unsigned row = input_row<Tokens>(in, token);
        const unsigned place = row * in.groups + (first_place ^ group_place(P::group_of(0, i)));
        const int4 quants = in.quants[place];
        const float2 scale = in.scales[place];
#pragma unroll
        for (int r = 0; r < warp_rows; ++r) {
          const Group& group = pieces[r].groups[i];
          int dot = __dp4a(static_cast<int>(group.quants.words[0]), quants.x, 0);
          dot = __dp4a(static_cast<int>(group.quants.words[1]), quants.y, dot);
          dot = __dp4a(static_cast<int>(group.quants.words[2]), quants.z, dot);
          dot = __dp4a(static_cast<int>(group.quants.words[3]), quants.w, dot);
          sums[r][token] = fmaf(group.scale, scale.x * dot, sums[r][token]);
          sums[r][token] = fmaf(-group.offset, scale.y, sums[r][token]);
        }
      }
    }
  }
}

template <class Block, int Width, int Tokens>
__device__ __forceinline__ void add_floats(const Packed& in, const Share& share,
                                           float (&sums)[warp_rows][Tokens]) {
  struct alignas(Width * sizeof(Block)) Weights {
    Block at[Width];
  };
  struct alignas(Width == 1 ? 4 : 16) Inputs {
    float at[Width];
  };
  const unsigned count = in.columns / Width;
#pragma unroll(Tokens == 1 ? 2 : 1)
  for (unsigned index = share.first; index < count; index += share.step) {
    const Weights weights[warp_rows] = {reinterpret_cast<const Weights*>(share.rows[0])[index],
                                        reinterpret_cast<const Weights*>(share.rows[1])[index]};
#pragma unroll
    for (int token = 0; token < Tokens; ++token) {
      const unsigned row = input_row<Tokens>(in, token);
      const Inputs inputs = reinterpret_cast<const Inputs*>(in.floats)[row * count + index];
#pragma unroll
      for (int i = 0; i < Width * warp_rows; ++i) {
        float& sum = sums[i / Width][token];
        sum = fmaf(weights[i / Width].at[i % Width].value(), inputs.at[i % Width], sum);
      }
    }
  }
}

template <int Tokens, int Blocks>
__global__ void __launch_bounds__(block_warps* warp_lanes, Blocks)
    matvec(const __grid_constant__ TileGrid grid) {
  admit_next_kernel();
  const auto [tile, weights, first_row, rows, sharing_log2] =
      own_rows(grid, block_warps * warp_rows);
  const Packed& in = grid.job.in;
  const int thread = threadIdx.x;

  Share share;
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
  await_earlier_kernels();
  const float earlier = writes && tile.accumulate ? tile.out[out_token][first_row + out_row] : 0;

  float sums[warp_rows][Tokens] = {};
  visit_format(Formats{}, tile.type, [&](auto tag) {
    using Block = typename decltype(tag)::Type;
    constexpr int width = 16 / sizeof(Block);
    if constexpr (Block::quantised) {
      add_quantised<Block>(in, share, sums);
    } else if (in.columns % width == 0) {
      add_floats<Block, width>(in, share, sums);
    } else {
      add_floats<Block, 1>(in, share, sums);
    }
  });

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
    total += warp_sums[first_warp + i][out_row % warp_rows][thread % Tokens];
  }
  tile.out[out_token][first_row + out_row] = earlier + total;
}

}  // namespace

void launch_matvec(Launcher& launcher, const ProjectJob& job) {
  const TileGrid grid(job, block_warps * warp_rows, [&](const Tile&) {
    return job.in.columns <= warp_columns ? 0 : job.in.columns <= 2 * warp_columns ? 1 : 2;
  });
  launcher(job.in.tokens == 1 ? matvec<1, 6> : matvec<few_tokens, 4>,
           dim3(grid.blocks(), units_for(job.in.tokens, few_tokens)), block_warps * warp_lanes,
           grid);
}

}  // namespace spw::cuda
