// Slices of any format, straight from its description.
#pragma once

#include "slice.hpp"

namespace cpu::ISA {

template <class Block>
inline constexpr Quants quants_of = {Width::with_sign, Zero::offsets, 0};

// Slice `index` of the chunk at `blocks`.
template <class Block>
[[gnu::noinline, gnu::flatten]] Slice unpack(const Block* blocks, int index) {
  int8_t planes[4][lanes][4];
  Slice slice;
  for (int lane = 0; lane < lanes; ++lane) {
    const unsigned column = (index * lanes + lane) * spw::group_weights;
    const Block& block = blocks[column / Block::weights];
    const int group = static_cast<int>(column % Block::weights / spw::group_weights);
    UNROLLED for (int i = 0; i < spw::group_weights; ++i) {
      planes[i / 4][lane][i % 4] = static_cast<int8_t>(block.quant(group * spw::group_weights + i));
    }
    slice.scales[lane] = block.scale(group);
    slice.shifts[lane] = block.offset(group);
  }
  std::memcpy(slice.planes, planes, sizeof planes);
  return slice;
}

}  // namespace cpu::ISA
