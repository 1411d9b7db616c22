// `unpack` for the formats that are made of a codebook's points. Vectors work out a block's point
// numbers and signs, which leaves two loads and a blend for each point.
#pragma once

#include <array>

#include "spans.hpp"

namespace cpu::ISA {

using EightWords = uint32_t __attribute__((vector_size(32)));

template <class Block>
concept HasPoints = requires {
  typename Block::Codebook;
};

// Each point of a codebook, with a byte for each weight.
template <class Codebook>
inline constexpr auto point_table = [] {
  using Point = std::conditional_t<Codebook::width == 8, int64_t, int32_t>;
  constexpr auto codes = Codebook::codes();
  std::array<Point, Codebook::size> points{};
  for (int n = 0; n < Codebook::size; ++n) {
    for (int i = 0; i < Codebook::width; ++i) {
      points[n] |= Point{spw::level_of<Codebook>(codes.at[n], i)} << 8 * i;
    }
  }
  return points;
}();

template <class Codebook>
inline constexpr uint8_t highest_level = [] {
  uint64_t levels = Codebook::levels;
  while (levels > 255) levels >>= 8;
  return levels;
}();

template <HasPoints Block>
inline constexpr Quants quants_of<Block> =
    on_avx2(!Block::has_signs || highest_level<typename Block::Codebook> < 16 ? Quants::five_bits
                                                                              : Quants::seven_bits);

// The nibbles of eight bytes as bytes, the low one of each first.
ALWAYS_INLINE __m128i serial_nibbles(__m128i bytes) {
  return _mm_unpacklo_epi8(bytes, _mm_srli_epi16(bytes, 4)) & _mm_set1_epi8(15);
}

// Loading an element costs less than extracting it, which the compiler would rather do.
template <class Array>
ALWAYS_INLINE void keep_in_memory(Array& array) {
  asm("" : "+m"(array));
}

// For the formats with a word or half of one for each run.
ALWAYS_INLINE EightWords run_words(const spw::IQ3_XXS& block) {
  return read<EightWords>(block.tails);
}
ALWAYS_INLINE EightWords run_words(const spw::IQ2_XXS& block) {
  const __m256 odd =
      _mm256_shuffle_ps(read<__m256>(block.runs), read<__m256>(block.runs + 4), 0xdd);
  return EightWords(_mm256_permute4x64_epi64(__m256i(odd), 0xd8));
}
ALWAYS_INLINE EightWords run_words(const spw::IQ1_S& block) {
  return EightWords(_mm256_cvtepu16_epi32(read<__m128i>(block.high)));
}

ALWAYS_INLINE Words run_words_by_lane(int index, EightWords words) {
  return by_span(index, [&](int span) {
    return span == 0 ? _mm256_permute4x64_epi64(__m256i(words), 0x44)
                     : _mm256_permute4x64_epi64(__m256i(words), 0xee);
  });
}

template <class Block>
ALWAYS_INLINE Floats point_factors(const Block& block, int index) {
  if constexpr (Block::type == SPW_TYPE_IQ2_XS || Block::type == SPW_TYPE_IQ2_S) {
    return by_lane<1>(index, serial_nibbles(_mm_loadu_si64(block.factors)));
  } else if constexpr (Block::type == SPW_TYPE_IQ3_S) {
    return by_lane<2>(index, serial_nibbles(_mm_cvtsi32_si128(read<int32_t>(block.factors))));
  } else if constexpr (Block::type == SPW_TYPE_IQ1_M) {
    const Words fields = by_span(index, [&](int span) {
      return _mm256_set1_epi32(read<int32_t>(block.factors + 2 * span));
    });
    const Words shifts =
        by_span(index, [](int) { return _mm256_setr_epi32(0, 6, 16, 22, 3, 9, 19, 25); });
    return to_floats(Ints(fields >> shifts & 7));
  } else {
    const Words words = run_words_by_lane(index, run_words(block));
    return to_floats(Ints(Block::type == SPW_TYPE_IQ1_S ? words >> 12 & 7 : words >> 28));
  }
}

// `signs`, or for IQ1_M `lowered`, of all runs.
template <class Block>
ALWAYS_INLINE EightWords run_bits(const Block& block) {
  if constexpr (requires { block.sign_bits; }) {
    return read<EightWords>(block.sign_bits);
  } else if constexpr (Block::type == SPW_TYPE_IQ2_XS) {
    const auto sevens = [&](int first) {
      return _mm256_srli_epi16(read<__m256i>(block.octets + first), 9);
    };
    const __m256i bytes = _mm256_packus_epi16(sevens(0), sevens(16));
    return spw::with_parity(EightWords(_mm256_permute4x64_epi64(bytes, 0xd8)));
  } else if constexpr (Block::type == SPW_TYPE_IQ1_M) {
    const __m256i pairs = _mm256_cvtepu8_epi16(read<__m128i>(block.high));
    const __m256i tops = _mm256_slli_epi16(pairs, 4) & _mm256_set1_epi16(0x80);
    return EightWords(_mm256_cmpgt_epi8(__m256i{}, tops | _mm256_slli_epi16(pairs, 8)));
  } else {
    return spw::packed_signs(run_words(block));
  }
}

// The top bits of the 16 point numbers from `first`, in their place above the low byte.
template <class Block>
ALWAYS_INLINE __m256i point_tops(const Block& block, int first) {
  const auto each = [](uint64_t four) { return _mm256_set1_epi64x(static_cast<int64_t>(four)); };
  if constexpr (Block::type == SPW_TYPE_IQ3_S) {
    const __m256i bits = _mm256_set1_epi16(read<int16_t>(block.high + first / 8));
    const __m256i places = _mm256_setr_epi16(1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048,
                                             4096, 8192, 16384, INT16_MIN);
    return _mm256_cmpeq_epi16(bits & places, places) & _mm256_set1_epi16(0x100);
  } else if constexpr (Block::type == SPW_TYPE_IQ1_M) {
    const __m128i nibbles = serial_nibbles(_mm_loadu_si64(block.high + first / 2));
    return _mm256_slli_epi16(_mm256_cvtepu8_epi16(nibbles), 8) & _mm256_set1_epi16(0x700);
  } else if constexpr (Block::type == SPW_TYPE_IQ2_S) {
    // Four copies of each run's bits, each shifted so that its field falls in place.
    const __m256i runs =
        _mm256_cvtepu8_epi64(_mm_cvtsi32_si128(read<int32_t>(block.high + first / 4)));
    const __m256i two = _mm256_mul_epu32(runs, each(1 << 8 | 1 << 22));
    return (two | _mm256_slli_epi64(two, 28)) & each(0x0300030003000300);
  } else {
    const __m256i runs = _mm256_cvtepu16_epi64(_mm_loadu_si64(block.high + first / 4));
    const __m256i two = _mm256_mul_epu32(runs & each(0xfff), each(1 << 8 | 1 << 21));
    return (two | _mm256_slli_epi64(two, 26)) & each(0x0700070007000700);
  }
}

// The levels of one slice of a block, without their signs.
template <class Block>
class Points {
 public:
  ALWAYS_INLINE Points(const Block& block, int index) : block_(block), index_(index) {
    if constexpr (split) {
      constexpr int count = 8 * run_points / chunk_slices;
      UNROLLED for (int first = index * count; first < (index + 1) * count; first += 16) {
        const __m256i low = _mm256_cvtepu8_epi16(read<__m128i>(block.low + first));
        write(numbers_ + first, low | point_tops(block, first));
      }
      keep_in_memory(numbers_);
    }
  }

  ALWAYS_INLINE Bytes levels(int run) const {
    return Bytes(by_span(index_, [&](int span) {
      const auto part = [&](int i) { return octet(4 * (4 * span + run) + i); };
      return _mm256_blend_epi32(_mm256_blend_epi32(part(0), part(1), 0x0c),
                                _mm256_blend_epi32(part(2), part(3), 0xc0), 0xf0);
    }));
  }

 private:
  using Codebook = typename Block::Codebook;
  static constexpr int run_points = 32 / Codebook::width;
  static constexpr bool split = requires(Block block) { block.high; };

  ALWAYS_INLINE __m256i octet(int n) const {
    const auto point = [&](int i) {
      return point_table<Codebook>[split ? numbers_[i] : block_.point(i)];
    };
    if constexpr (Codebook::width == 8) {
      return _mm256_set1_epi64x(point(n));
    } else {
      return _mm256_blend_epi32(_mm256_set1_epi32(point(2 * n)),
                                _mm256_set1_epi32(point(2 * n + 1)), 0xaa);
    }
  }

  const Block& block_;
  int index_;
  uint16_t numbers_[8 * run_points];
};

template <HasPoints Block>
ALWAYS_INLINE Slice unpack(const Block* block, int index) {
  const Floats scales =
      splat_half(block->step_bits()) *
      multiply_add(point_factors(*block, index), splat(2 * Block::unit), splat(Block::unit));
  const Points<Block> points(*block, index);
  if constexpr (Block::type == SPW_TYPE_IQ1_S) {
    const Words amounts = (run_words_by_lane(index, run_words(*block)) >> 14 & 2) + 7;
    return make_slice(scales, scales * to_floats(Ints(amounts)),
                      [&](int run) { return points.levels(run); });
  } else {
    constexpr uint8_t bias = Block::has_signs ? highest_level<typename Block::Codebook> : 9;
    uint32_t bits[8];
    write(bits, run_bits(*block));
    keep_in_memory(bits);
    return make_slice(scales, scales * float{bias}, [&](int run) {
      const Bytes marked = spread_bits(index, [&](int span) { return bits[4 * span + run]; });
      if constexpr (Block::has_signs) return (points.levels(run) ^ marked) - marked + bias;
      return points.levels(run) | (~marked & 2);
    });
  }
}

}  // namespace cpu::ISA
