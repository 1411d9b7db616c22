// Dot products of two rows of weights, as they are stored, with a few tokens.
#pragma once

#include "pieces.cuh"

namespace spw::cuda {

inline constexpr int paired_rows = 2;

// One thread's part of the rows: units first, first + step, and so on.
struct Share {
  const char* rows[paired_rows];
  unsigned first;
  unsigned step;
  int row_columns;  // of a whole row, which decides how rows are aligned
};

template <int Tokens>
__device__ __forceinline__ unsigned input_row(const Packed& in, int token) {
  return Tokens == 1 ? 0 : min(blockIdx.y * Tokens + token, in.tokens - 1U);
}

template <class Block, int Tokens>
__device__ __forceinline__ void add_quantised(const Packed& in, const Share& share,
                                              float (&sums)[paired_rows][Tokens]) {
  using P = Piece<Block>;
  const unsigned count = in.columns / (P::size * group_weights);
#pragma unroll 1
  for (unsigned index = share.first; index < count; index += share.step) {
    const P pieces[paired_rows] = {P(share.rows[0], index), P(share.rows[1], index)};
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
        for (int r = 0; r < paired_rows; ++r) {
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
                                           float (&sums)[paired_rows][Tokens]) {
  struct alignas(Width * sizeof(Block)) Weights {
    Block at[Width];
  };
  struct alignas(Width == 1 ? 4 : 16) Inputs {
    float at[Width];
  };
  const unsigned count = in.columns / Width;
#pragma unroll(Tokens == 1 ? 2 : 1)
  for (unsigned index = share.first; index < count; index += share.step) {
    const Weights weights[paired_rows] = {reinterpret_cast<const Weights*>(share.rows[0])[index],
                                          reinterpret_cast<const Weights*>(share.rows[1])[index]};
#pragma unroll
    for (int token = 0; token < Tokens; ++token) {
      const unsigned row = input_row<Tokens>(in, token);
      const Inputs inputs = reinterpret_cast<const Inputs*>(in.floats)[row * count + index];
#pragma unroll
      for (int i = 0; i < Width * paired_rows; ++i) {
        float& sum = sums[i / Width][token];
        sum = fmaf(weights[i / Width].at[i % Width].value(), inputs.at[i % Width], sum);
      }
    }
  }
}

// `type` is one of `Types`.
template <uint64_t Types = Formats::mask, int Tokens>
__device__ __forceinline__ void add_products(int32_t type, const Packed& in, const Share& share,
                                             float (&sums)[paired_rows][Tokens]) {
  visit_format(Formats{}, type, [&](auto tag) {
    using Block = typename decltype(tag)::Type;
    constexpr int width = 16 / sizeof(Block);
    if constexpr ((Types >> Block::type & 1) == 0) {
      return;
    } else if constexpr (Block::quantised) {
      add_quantised<Block>(in, share, sums);
    } else if (share.row_columns % width == 0) {
      add_floats<Block, width>(in, share, sums);
    } else {
      add_floats<Block, 1>(in, share, sums);
    }
  });
}

}  // namespace spw::cuda
