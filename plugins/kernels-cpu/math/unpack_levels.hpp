// `unpack` for the formats in which a nibble picks one of 16 levels.
#pragma once

#include "spans.hpp"

namespace cpu::ISA {

template <class Block>
concept HasLevels = requires {
  typename Block::Levels;
};

template <HasLevels Block>
inline constexpr Quants quants_of<Block> = on_avx2(Block::type == SPW_TYPE_MXFP4
                                                       ? Quants::five_bits
                                                       : Quants::with_sign);

// `place(span)` is where a run's 16 bytes are. `bias` is added to each level.
template <class Block, class Place>
ALWAYS_INLINE Words look_up_levels(int index, uint8_t bias, Place place) {
  constexpr auto low = static_cast<int64_t>(Block::Levels::low);
  constexpr auto high = static_cast<int64_t>(Block::Levels::high);
  const Words levels = by_span(index, [](int) { return _mm256_setr_epi64x(low, high, low, high); });
  return Words(
      WIDE(shuffle_epi8)(Register(Bytes(levels) + bias), Register(split_nibbles(index, place))));
}

template <class Block, class Place>
ALWAYS_INLINE Slice unpack_iq4(int index, Floats scales, Place place) {
  return make_slice(scales, signed_shifts(scales), [&](int run) {
    return look_up_levels<Block>(index, signed_bias,
                                 [&](int span) { return place(4 * span + run); });
  });
}

ALWAYS_INLINE Slice unpack(const spw::IQ4_NL* blocks, int index) {
  return unpack_iq4<spw::IQ4_NL>(index, block_halves(index, blocks, &spw::IQ4_NL::step),
                                 [&](int run) { return blocks[run].low; });
}

ALWAYS_INLINE Slice unpack(const spw::IQ4_XS* block, int index) {
  Ints shifts{};
  UNROLLED for (int lane = 0; lane < lanes; ++lane) {
    shifts[lane] = (index * lanes + group_of_lane(lane)) / 2 * 2;
  }
  const Ints low = (Ints{} + read<int32_t>(block->low_factors)) >> 2 * shifts & 15;
  const Ints high = (Ints{} + block->high_factors * 16) >> shifts & 48;
  return unpack_iq4<spw::IQ4_XS>(index, splat_half(block->step) * to_floats((low | high) - 32),
                                 [&](int run) { return block->low + 16 * run; });
}

ALWAYS_INLINE Slice unpack(const spw::MXFP4* blocks, int index) {
  constexpr uint8_t bias = 12;
  const Words exponents = by_span(index, [&](int span) {
    const auto exponent = [&](int run) { return blocks[4 * span + run].exponent; };
    return _mm256_broadcastsi128_si256(
        _mm_setr_epi32(exponent(0), exponent(1), exponent(2), exponent(3)));
  });
  // The two least scales are subnormal, which is slow. They count as 0.
  const auto scales = Floats(exponents < 2 ? Words{} : (exponents - 1) << 23);
  return make_slice(scales, scales * float{bias}, [&](int run) {
    return look_up_levels<spw::MXFP4>(index, bias,
                                      [&](int span) { return blocks[4 * span + run].low; });
  });
}

}  // namespace cpu::ISA
