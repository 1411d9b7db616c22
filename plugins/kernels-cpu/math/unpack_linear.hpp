// `unpack(blocks, index)` is slice `index` of the chunk at `blocks`, for the formats whose quants
// are evenly spaced.
#pragma once

#include "spans.hpp"

namespace cpu::ISA {

template <>
inline constexpr Quants quants_of<spw::Q2_0> = biased(3, 1);
template <>
inline constexpr Quants quants_of<spw::Q4_0> = biased(15, 8);
template <>
inline constexpr Quants quants_of<spw::Q4_1> = with_offsets(15);
template <>
inline constexpr Quants quants_of<spw::Q5_0> = biased(31, 16);
template <>
inline constexpr Quants quants_of<spw::Q5_1> = with_offsets(31);
template <>
inline constexpr Quants quants_of<spw::Q8_0> = signed_bytes;
template <>
inline constexpr Quants quants_of<spw::Q2_K> = with_offsets(3);
template <>
inline constexpr Quants quants_of<spw::Q3_K> = biased(7, 4);
template <>
inline constexpr Quants quants_of<spw::Q4_K> = with_offsets(15);
template <>
inline constexpr Quants quants_of<spw::Q5_K> = with_offsets(31);
template <>
inline constexpr Quants quants_of<spw::Q6_K> = biased(63, 32);

// A run of blocks of 32 weights with four or five bits each.
template <class Block>
ALWAYS_INLINE Words small_block_run(const Block* blocks, int index, int run) {
  Words quants = split_nibbles(index, [&](int span) { return blocks[4 * span + run].low; });
  if constexpr (requires { blocks->high; }) {
    const auto high = [&](int span) { return read<uint32_t>(blocks[4 * span + run].high); };
    quants |= Words(spread_bits(index, high) & 16);
  }
  return quants;
}

template <class Block>
requires(Block::type == SPW_TYPE_Q4_0 || Block::type == SPW_TYPE_Q5_0) ALWAYS_INLINE Slice
    unpack(const Block* blocks, int index) {
  return make_slice(block_halves(index, blocks, &Block::step),
                    [&](int run) { return small_block_run(blocks, index, run); });
}

template <class Block>
requires(Block::type == SPW_TYPE_Q4_1 || Block::type == SPW_TYPE_Q5_1) ALWAYS_INLINE Slice
    unpack(const Block* blocks, int index) {
  return make_slice(
      block_halves(index, blocks, &Block::step),
      [&](int run) { return small_block_run(blocks, index, run); },
      -block_halves(index, blocks, &Block::base));
}

ALWAYS_INLINE Slice unpack(const spw::Q8_0* blocks, int index) {
  const Floats scales = block_halves(index, blocks, &spw::Q8_0::step);
  return make_slice(scales, [&](int run) {
    const auto quants = [&](int span) { return read<__m256i>(blocks[4 * span + run].quants); };
    return Bytes(by_span(index, quants)) ^ uint8_t { signed_bytes.bias };
  });
}

// A word is a group and its byte k is plane k, so those bytes are gathered and then spread out.
ALWAYS_INLINE Slice unpack(const spw::Q2_0* blocks, int index) {
  const Words groups = by_span(index, [&](int span) {
    const auto low = [&](int i) { return read<__m128i>(blocks[2 * span + i].low); };
    return _mm256_permutevar8x32_epi32(_mm256_set_m128i(low(1), low(0)),
                                       _mm256_setr_epi32(0, 2, 4, 6, 1, 3, 5, 7));
  });
  const Words by_plane = by_span(index, [](int) {
    return _mm256_broadcastsi128_si256(
        _mm_setr_epi8(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15));
  });
  // Each byte of the first or second half of a 128-bit lane, and after it its bits from `shift` on.
  const auto spread = [](Words bytes, int half, int shift) {
    const auto rest = Register(bytes >> shift);
    return Words(half == 0 ? WIDE(unpacklo_epi8)(Register(bytes), rest)
                           : WIDE(unpackhi_epi8)(Register(bytes), rest));
  };
  const auto bytes = Words(WIDE(shuffle_epi8)(Register(groups), Register(by_plane)));
  const Floats scales = block_halves(index, blocks, &spw::Q2_0::step);
  Slice slice{{}, scales, {}};
  UNROLLED for (int k = 0; k < 4; ++k) {
    slice.planes[k] = spread(spread(bytes, k / 2, 4), k % 2, 2) & 0x03030303;
  }
  return slice;
}

ALWAYS_INLINE Words crumbs(int index, const uint8_t* bytes, int run) {
  return read_spans(index, bytes, 32) >> 2 * run & 0x03030303;
}

ALWAYS_INLINE Slice unpack(const spw::Q2_K* block, int index) {
  const auto factors = read<__m128i>(block->factors);
  const __m128i nibble = _mm_set1_epi8(15);
  // All four runs lie in the same bytes, so a word is copied to their lanes and needs no
  // transposing.
  const Words words = read_spans(index, block->low, 32);
  const Words runs = by_span(index, [](int) { return _mm256_setr_epi32(0, 2, 4, 6, 0, 2, 4, 6); });
  const auto plane = [&](int k) {
    const Words word =
        by_span(index, [&](int) { return _mm256_set1_epi32(0x03020100 + k * 0x04040404); });
    return Words(WIDE(shuffle_epi8)(Register(words), Register(word))) >> runs & 0x03030303;
  };
  return {{plane(0), plane(1), plane(2), plane(3)},
          splat_half(block->step) * by_lane<1>(index, factors & nibble),
          splat_half(block->offset_step) * by_lane<1>(index, _mm_srli_epi16(factors, 4) & nibble)};
}

ALWAYS_INLINE Slice unpack(const spw::Q3_K* block, int index) {
  const __m128i low =
      _mm_srlv_epi32(_mm_set1_epi64x(read<int64_t>(block->factors)), _mm_setr_epi32(0, 0, 4, 4));
  const __m128i top =
      _mm_srlv_epi32(_mm_set1_epi32(read<int32_t>(block->factors + 8)), _mm_setr_epi32(0, 2, 4, 6));
  const __m128i factors = (low & _mm_set1_epi8(15)) | _mm_slli_epi16(top & _mm_set1_epi8(3), 4);
  const Floats scales =
      splat_half(block->step) * by_lane<1>(index, _mm_sub_epi8(factors, _mm_set1_epi8(32)));
  return make_slice(scales, [&](int run) {
    return crumbs(index, block->low, run) | plane_bits(index, block->high, run) << 2;
  });
}

// A slice without its planes. A span's four scales and four offsets are worked out in one vector.
ALWAYS_INLINE Slice six_bit_scales([[maybe_unused]] int index, const spw::SixBitScales& head) {
  const auto first = read<uint64_t>(head.factors);
  const uint64_t nibbles = read<uint32_t>(head.factors + 8);
  const auto factors = [&](int span) {
    if (span == 0) return static_cast<int64_t>(first & 0x3f3f3f3f3f3f3f3f);
    const uint64_t low = (nibbles & 0x0f0f0f0f) | (nibbles & 0xf0f0f0f0) << 28;
    return static_cast<int64_t>(low | (first >> 2 & 0x3030303030303030));
  };
  const __m128i steps =
      _mm_shuffle_epi8(_mm_cvtsi32_si128(read<int32_t>(&head)),
                       _mm_setr_epi32(0x01000100, 0x01000100, 0x03020302, 0x03020302));
#if ISA_LANES == 8
  const Floats both = Floats(_mm256_cvtph_ps(steps)) *
                      to_floats(Ints(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(factors(index)))));
  return {{}, _mm256_permute2f128_ps(both, both, 0x00), _mm256_permute2f128_ps(both, both, 0x11)};
#else
  const Floats both = Floats(_mm512_cvtph_ps(_mm256_broadcastsi128_si256(steps))) *
                      to_floats(Ints(_mm512_cvtepu8_epi32(_mm_set_epi64x(factors(1), factors(0)))));
  return {{}, _mm512_shuffle_f32x4(both, both, 0xa0), _mm512_shuffle_f32x4(both, both, 0xf5)};
#endif
}

ALWAYS_INLINE Slice unpack(const spw::Q4_K* block, int index) {
  Slice slice = six_bit_scales(index, block->scales);
  // Half of the transposition comes before the nibbles are split, while there is half as much.
  const auto first = Register(read_spans(index, block->low, 64));
  const auto second = Register(read_spans(index, block->low + 32, 64));
  UNROLLED for (int k = 0; k < 4; k += 2) {
    const auto bytes =
        Words(k == 0 ? WIDE(unpacklo_epi32)(first, second) : WIDE(unpackhi_epi32)(first, second));
    const auto low = Register(bytes & 0x0f0f0f0f);
    const auto high = Register(bytes >> 4 & 0x0f0f0f0f);
    slice.planes[k] = Words(WIDE(unpacklo_epi32)(low, high));
    slice.planes[k + 1] = Words(WIDE(unpackhi_epi32)(low, high));
  }
  return slice;
}

ALWAYS_INLINE Slice unpack(const spw::Q5_K* block, int index) {
  const Slice head = six_bit_scales(index, block->scales);
  const auto quants = [&](int run) {
    const Words low = read_spans(index, block->low + run / 2 * 32, 64) >> run % 2 * 4 & 0x0f0f0f0f;
    return low | plane_bits(index, block->high, run) << 4;
  };
  return make_slice(head.scales, quants, head.shifts);
}

ALWAYS_INLINE Slice unpack(const spw::Q6_K* block, int index) {
  const Floats scales = splat_half(block->step) * by_lane<1>(index, read<__m128i>(block->factors));
  const Words high = read_spans(index, block->high, 32);
  return make_slice(scales, [&](int run) {
    const Words low = read_spans(index, block->low + run % 2 * 32, 64) >> run / 2 * 4;
    const Words top = run < 3 ? high << (4 - 2 * run) : high >> 2;
    return (low & 0x0f0f0f0f) | (top & 0x30303030);
  });
}

}  // namespace cpu::ISA
