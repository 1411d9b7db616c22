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

// `place(run)` is where the 16 bytes of each of the chunk's eight runs are. `bias` is added to
// each level.
template <class Block, class Place>
ALWAYS_INLINE Slice look_up_levels(int index, Floats scales, Floats shifts, uint8_t bias,
                                   Place place) {
  constexpr auto low = static_cast<int64_t>(Block::Levels::low);
  constexpr auto high = static_cast<int64_t>(Block::Levels::high);
  const Words levels = by_span(index, [](int) { return _mm256_setr_epi64x(low, high, low, high); });
  Slice slice = nibble_slice(index, scales, shifts, place);
  UNROLLED for (Words& plane : slice.planes) {
    plane = Words(WIDE(shuffle_epi8)(Register(Bytes(levels) + bias), Register(plane)));
  }
  return slice;
}

template <class Block, class Place>
ALWAYS_INLINE Slice unpack_iq4(int index, Floats scales, Place place) {
  return look_up_levels<Block>(index, scales, signed_shifts(scales), signed_bias, place);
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

ALWAYS_INLINE Words exponents_by_lane([[maybe_unused]] int index, const spw::MXFP4* blocks) {
#if ISA_LANES == 8
  const auto exponent = [&](int run) { return blocks[4 * index + run].exponent; };
  return Words(_mm256_broadcastsi128_si256(
      _mm_setr_epi32(exponent(0), exponent(1), exponent(2), exponent(3))));
#else
  // Blocks are 17 bytes long, so a span's exponent i is byte i of its word 4i.
  const Words words = shuffled<0, 4, 8, 12, 0, 4, 8, 12, 16, 20, 24, 28, 16, 20, 24, 28>(
      read<Words>(blocks), read<Words>(blocks + 4));
  return Words(
      _mm512_shuffle_epi8(__m512i(words), _mm512_set4_epi32(15 - 256, 10 - 256, 5 - 256, -256)));
#endif
}

ALWAYS_INLINE Slice unpack(const spw::MXFP4* blocks, int index) {
  constexpr uint8_t bias = 12;
  // The two least scales are subnormal, which is slow. They count as 0.
  const auto less_one =
      Words(WIDE(subs_epu16)(Register(exponents_by_lane(index, blocks)), Register(Words{} + 1)));
  const auto scales = Floats(less_one << 23);
  return look_up_levels<spw::MXFP4>(index, scales, scales * float{bias}, bias,
                                    [&](int run) { return blocks[run].low; });
}

}  // namespace cpu::ISA
