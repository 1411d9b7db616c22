// Quantised weights become BF16 in registers and go straight to the tensor cores. A sum does not
// care which lane holds which column, so each lane keeps the piece that it loaded, and the
// activations were packed in the matching order.
#pragma once

#include "pieces.cuh"
#include "tensor_cores.cuh"

namespace spw::cuda {

#if __CUDA_ARCH__ >= 800
// Multiplies eight weights of each piece, of rows 8 apart, with vector `load` of each octet of
// tokens.
template <class Block, int Octets>
__device__ __forceinline__ void multiply_load(const Piece<Block> (&pieces)[4], int load,
                                              const uint4 (&inputs)[Octets],
                                              float (&sums)[Octets][2][4]) {
#pragma unroll
  for (int turn = 0; turn < 4; ++turn) {
    const int strip = turn % 2;
    const int half = turn / 2;
    const auto pair = [&](int row, int at) {
      return pieces[2 * strip + row].pair(load / 2, load % 2 * 8 + half * 4 + at);
    };
    const unsigned weights[4] = {pair(0, 0), pair(1, 0), pair(0, 2), pair(1, 2)};
#pragma unroll
    for (int n = 0; n < Octets; ++n) {
      multiply_add_bf16(sums[n][strip], weights, half == 0 ? inputs[n].x : inputs[n].z,
                        half == 0 ? inputs[n].y : inputs[n].w);
    }
  }
}
#endif

}  // namespace spw::cuda
