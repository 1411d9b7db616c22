// `unpack` for the formats in which a nibble picks one of 16 levels.
#pragma once

#include <type_traits>

#include "spans.hpp"

namespace cpu::ISA {

template <class Block>
concept HasLevels = requires {
  typename Block::Levels;
};

template <HasLevels Block>
inline constexpr Quants quants_of<Block> = std::is_same_v<typename Block::Levels, spw::Fp4Levels>
                                               ? biased(24, 12)
                                               : signed_bytes;

// Turns a slice's nibbles into their levels, with the format's bias.
template <class Block>
ALWAYS_INLINE Slice look_up_levels(int index, Slice slice) {
  constexpr uint8_t bias = quants_of<Block>.bias;
  constexpr auto low = static_cast<int64_t>(Block::Levels::low);
  constexpr auto high = static_cast<int64_t>(Block::Levels::high);
  const Words levels = by_span(index, [](int) { return _mm256_setr_epi64x(low, high, low, high); });
  UNROLLED for (Words& plane : slice.planes) {
    plane = Words(WIDE(shuffle_epi8)(Register(Bytes(levels) + bias), Register(plane)));
  }
  return slice;
}

// `place(run)` is where the 16 bytes of each of the chunk's eight runs are.
template <class Block, class Place>
ALWAYS_INLINE Slice unpack_iq4(int index, Floats scales, Place place) {
  return look_up_levels<Block>(index, nibble_slice(index, scales, place));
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
  // The two least scales are subnormal, which is slow. They count as 0.
  const auto less_one =
      Words(WIDE(subs_epu16)(Register(exponents_by_lane(index, blocks)), Register(Words{} + 1)));
  const auto scales = Floats(less_one << 23);
  return look_up_levels<spw::MXFP4>(
      index, nibble_slice(index, scales, [&](int run) { return blocks[run].low; }));
}

ALWAYS_INLINE Floats scales_by_lane(int index, const spw::NVFP4* blocks) {
  const auto steps =
      Ints(by_span(index,
                   [&](int span) {
                     const auto four = [&](int i) {
                       return _mm256_set1_epi32(read<int32_t>(blocks[2 * span + i].steps));
                     };
                     const __m256i words = _mm256_blend_epi32(four(0), four(1), 0xcc);
                     return _mm256_srlv_epi32(words, _mm256_setr_epi32(0, 16, 0, 16, 8, 24, 8, 24));
                   }) &
           255);
  const Ints size = (steps == spw::NVFP4::not_a_number ? Ints{} : steps) & 127;
  return size < 8 ? to_floats(size) * 0x1p-10F : Floats((size << 20) + (119 << 23));
}

// A group is two words, whose low nibbles are its first two planes.
ALWAYS_INLINE Slice unpack(const spw::NVFP4* blocks, int index) {
  const auto even_groups_first = [&](int i) {
    return Floats(by_span(index, [&](int span) {
      return _mm256_permute4x64_epi64(read<__m256i>(blocks[2 * span + i].low), 0xd8);
    }));
  };
  const Words words[2] = {
      Words(WIDE(shuffle_ps)(even_groups_first(0), even_groups_first(1), 0x88)),
      Words(WIDE(shuffle_ps)(even_groups_first(0), even_groups_first(1), 0xdd))};
  const Floats scales = scales_by_lane(index, blocks);
  Slice slice{{}, scales, {}};
  UNROLLED for (int k = 0; k < 4; ++k) slice.planes[k] = words[k % 2] >> k / 2 * 4 & 0x0f0f0f0f;
  return look_up_levels<spw::NVFP4>(index, slice);
}

}  // namespace cpu::ISA
