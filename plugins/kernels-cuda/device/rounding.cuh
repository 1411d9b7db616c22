// Rounds activations to 8 bits.
#pragma once

#include "common.cuh"

namespace spw::cuda {

// Four of a block's values, and what all lanes of that block share.
struct RoundedFour {
  unsigned word;
  float2 scales;  // the step, and the sum of the block's rounded values
};

// `Lanes` neighbouring lanes hold a block. The whole warp calls this.
template <int Lanes>
__device__ __forceinline__ RoundedFour round_to_bytes(const float (&x)[4]) {
  const float largest =
      __uint_as_float(lane_max<Lanes>(max(max(magnitude_bits(x[0]), magnitude_bits(x[1])),
                                          max(magnitude_bits(x[2]), magnitude_bits(x[3])))));
  const float inverse = largest > 1e-35F ? 127 / largest : 0;
  unsigned word = 0;
  int sum = 0;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int quant = __float2int_rn(x[i] * inverse);
    word |= (quant & 255U) << 8 * i;
    sum += quant;
  }
  const float step = largest * (1.0F / 127);
  return {word, {step, step * lane_sum<Lanes>(sum)}};
}

// Stores `x` from `column` of `row`, one of `rows`, if it is `wanted`. The whole warp calls this.
__device__ __forceinline__ void store_in_steps(Int8Step* steps, unsigned rows, unsigned row,
                                               unsigned column, const float (&x)[4], bool wanted) {
  const RoundedFour four = round_to_bytes<Int8Step::block_columns / 4>(x);
  if (!wanted) return;
  Int8Step& step = steps[uint64_t{column / Int8Step::columns} * rows + row];
  const unsigned at = column % Int8Step::columns;
  step.words[at / 4] = four.word;
  if (at % Int8Step::block_columns == 0) step.scales[at / Int8Step::block_columns] = four.scales;
}

}  // namespace spw::cuda
