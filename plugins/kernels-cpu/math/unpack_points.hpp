// `unpack` for the formats that are made of a codebook's points. AVX2 loads each point from a
// table. AVX-512 permutes the table itself, 32 points at a time, unless it is as large as IQ1's.
#pragma once

#include <array>
#include <bit>

#include "octets.hpp"

namespace cpu::ISA {

template <class Block>
concept HasPoints = requires {
  typename Block::Codebook;
};

template <class Codebook>
inline constexpr uint8_t highest_level = [] {
  uint64_t levels = Codebook::levels;
  while (levels > 255) levels >>= 8;
  return levels;
}();

template <HasPoints Block>
inline constexpr Quants quants_of<Block> = biased(2 * highest_level<typename Block::Codebook>,
                                                  highest_level<typename Block::Codebook>);
template <>
inline constexpr Quants quants_of<spw::IQ1_S> = with_offsets(16);
template <>
inline constexpr Quants quants_of<spw::IQ1_M> = biased(18, 9);

template <class Block>
ALWAYS_INLINE Floats point_scales(int index, const Block& block) {
  const Floats unit = splat_half(block.step_bits()) * Block::unit;
  return multiply_add(to_floats(Ints(group_factors(index, block))), unit + unit, unit);
}

// Each point of a codebook, with a byte for each weight.
template <class Codebook>
alignas(cache_line_bytes) inline constexpr auto point_table = [] {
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

template <HasPoints Block>
struct Prepared<Block> {
  static constexpr int octet_points = 8 / Block::Codebook::width;
  static constexpr bool numbers_are_bytes = Block::Codebook::size == 256;  // of the block

  Floats scales;
  Halves signs;  // in IQ1, what raises each octet's levels
  // The numbers of each octet's points. Where the table is permuted, what that gave instead.
  uint16_t octets[2][2 * lanes];
};

template <class Block>
ALWAYS_INLINE void prepare_loads(const Block& block, int index, Prepared<Block>& prepared) {
  prepared.scales = point_scales(index, block);
  if constexpr (!Prepared<Block>::numbers_are_bytes) {
    write(prepared.octets[0], point_numbers<0>(index, block));
    if constexpr (Prepared<Block>::octet_points == 2) {
      write(prepared.octets[1], point_numbers<1>(index, block));
    }
  }
}

// The levels of a slice's weights, without their signs.
template <class Block>
ALWAYS_INLINE Slice load_points(const Block& block, int index, const Prepared<Block>& prepared) {
  using Codebook = typename Block::Codebook;
  constexpr int octet_points = Prepared<Block>::octet_points;
  // Point `n` of a lane's group.
  const auto point = [&](int lane, int n) {
    const int number =
        Prepared<Block>::numbers_are_bytes
            ? block.point((index * lanes + group_of_lane(lane)) * 2 * octet_points + n)
            : prepared.octets[n % octet_points][2 * lane + n / octet_points];
    return point_table<Codebook>[number];
  };
  Slice slice{{}, prepared.scales, {}};
  if constexpr (Codebook::width == 8) {
    UNROLLED for (int n = 0; n < 2; ++n) {
      // Of two lanes in each four.
      const auto octets = [&](int first) {
        return Floats(by_span(0, [&](int span) {
          const auto one = [&](int lane) {
            return _mm256_set1_epi64x(point(8 * span + first + lane, n));
          };
          return _mm256_blend_epi32(_mm256_blend_epi32(one(0), one(1), 0x0c),
                                    _mm256_blend_epi32(one(4), one(5), 0xc0), 0xf0);
        }));
      };
      const Floats first = octets(0);
      const Floats second = octets(2);
      slice.planes[2 * n] = Words(WIDE(shuffle_ps)(first, second, 0x88));
      slice.planes[2 * n + 1] = Words(WIDE(shuffle_ps)(first, second, 0xdd));
    }
  } else {
    UNROLLED for (int n = 0; n < 4; ++n) {
      slice.planes[n] = by_span(0, [&](int span) {
        const auto two = [&](int lane) {
          return _mm256_blend_epi32(_mm256_set1_epi32(point(8 * span + lane, n)),
                                    _mm256_set1_epi32(point(8 * span + lane + 1, n)), 0xaa);
        };
        return _mm256_blend_epi32(_mm256_blend_epi32(two(0), two(2), 0x0c),
                                  _mm256_blend_epi32(two(4), two(6), 0xc0), 0xf0);
      });
    }
  }
  return slice;
}

ALWAYS_INLINE void prepare(const spw::IQ1_S& block, int index, Prepared<spw::IQ1_S>& prepared) {
  prepare_loads(block, index, prepared);
}

// A run is raised or lowered as a whole, which makes an offset.
ALWAYS_INLINE Slice unpack(const spw::IQ1_S* block, int index,
                           const Prepared<spw::IQ1_S>& prepared) {
  Slice slice = load_points(*block, index, prepared);
  slice.shifts = slice.scales * to_floats(Ints((run_halves(index, *block) >> 14 & 2) + 7));
  return slice;
}

ALWAYS_INLINE void prepare(const spw::IQ1_M& block, int index, Prepared<spw::IQ1_M>& prepared) {
  prepare_loads(block, index, prepared);
  const auto start = [](int octet) { return 4 * octet; };
  prepared.signs = ~octet_fields<8>(repeat_by_span<8>(index, block.high), start) >> 10 & 2;
}

ALWAYS_INLINE Slice unpack(const spw::IQ1_M* block, int index,
                           const Prepared<spw::IQ1_M>& prepared) {
  Slice slice = load_points(*block, index, prepared);
  const Bytes by_octet[2] = {fill_lanes<0>(prepared.signs), fill_lanes<1>(prepared.signs)};
  UNROLLED for (int k = 0; k < 4; ++k) slice.planes[k] |= Words(by_octet[k / 2]);
  return slice;
}

constexpr int parity(int bits) { return std::popcount(static_cast<unsigned>(bits)) % 2; }

#if ISA_LANES == 8

template <HasPoints Block>
ALWAYS_INLINE void prepare(const Block& block, int index, Prepared<Block>& prepared) {
  prepare_loads(block, index, prepared);
  Halves signs = stored_signs(index, block);
  if constexpr (!stores_all_signs<Block>) {
    const auto eighths = tabulated<Bytes>([](int i) { return parity(i % 16) << 7; });
    signs |= Halves(pick_bytes(eighths, Bytes(signs ^ signs >> 4)));
  }
  prepared.signs = signs;
}

template <HasPoints Block>
ALWAYS_INLINE SignsApart unpack(const Block* block, int index, const Prepared<Block>& prepared) {
  SignsApart weights{load_points(*block, index, prepared), {}};
  const Bytes by_octet[2] = {fill_lanes<0>(prepared.signs), fill_lanes<1>(prepared.signs)};
  UNROLLED for (int k = 0; k < 4; ++k) {
    // Any bit carries 127 into the negative.
    weights.signs[k] = (Words(by_octet[k / 2]) & 0x08040201U << k % 2 * 4) + 0x7f7f7f7f;
  }
  return weights;
}

#else

// Four weights lie in 16 bits as a nibble each: the number of a level, and above it the sign.
constexpr int nibble_of_weight(int weight) { return weight % 2 * 8 + weight / 2 % 2 * 4; }

// Each point of a codebook in such nibbles. In a point of 8, each nibble has two weights.
template <class Codebook>
alignas(cache_line_bytes) inline constexpr auto code_table = [] {
  constexpr auto codes = Codebook::codes();
  std::array<uint16_t, Codebook::size> points{};
  for (int n = 0; n < Codebook::size; ++n) {
    for (int i = 0; i < Codebook::width; ++i) {
      points[n] |= (codes.at[n] >> 4 * i & 7) << (nibble_of_weight(i) + i / 4 * 2);
    }
  }
  return points;
}();

// `table[number % Size]` for each half.
template <int Size>
ALWAYS_INLINE Halves look_up(const uint16_t* table, Halves numbers) {
  const __mmask32 upper = _mm512_test_epi16_mask(__m512i(numbers), _mm512_set1_epi16(Size / 2));
  if constexpr (Size == 128) {
    // The halves that a permutation leaves out keep their numbers for the next.
    const auto among_64 = [&](int first, __m512i places, __mmask32 chosen) {
      return _mm512_mask2_permutex2var_epi16(read<__m512i>(table + first), places, chosen,
                                             read<__m512i>(table + first + 32));
    };
    return Halves(among_64(0, among_64(64, __m512i(numbers), upper), _knot_mask32(upper)));
  } else {
    return Halves(_mm512_mask_blend_epi16(upper, __m512i(look_up<Size / 2>(table, numbers)),
                                          __m512i(look_up<Size / 2>(table + Size / 2, numbers))));
  }
}

constexpr int nibble_signs(int bits) {
  int nibbles = 0;
  for (int i = 0; i < 4; ++i) nibbles |= (bits >> i & 1) << (nibble_of_weight(i) + 3);
  return nibbles;
}

// `Entry{}(number % 32)` for each half.
template <class Entry>
ALWAYS_INLINE Halves map_halves(Halves numbers, Entry entry) {
  return Halves(_mm512_permutexvar_epi16(__m512i(numbers), __m512i(tabulated<Halves>(entry))));
}

template <HasPoints Block>
ALWAYS_INLINE void prepare(const Block& block, int index, Prepared<Block>& prepared) {
  using Codebook = typename Block::Codebook;
  const auto codes = [](Halves numbers) {
    return look_up<Codebook::size>(code_table<Codebook>.data(), numbers);
  };
  // Of each octet's first four weights, and of its last four.
  Halves fours[2] = {codes(point_numbers<0>(index, block))};
  if constexpr (Codebook::width == 8) {
    fours[1] = fours[0] >> 2 & 0x3333;
    fours[0] &= 0x3333;
  } else {
    fours[1] = codes(point_numbers<1>(index, block));
  }
  const Halves signs = stored_signs(index, block);
  fours[0] |= map_halves(signs, [](int bits) { return nibble_signs(bits); });
  if constexpr (stores_all_signs<Block>) {
    fours[1] |= map_halves(signs >> 4, [](int bits) { return nibble_signs(bits); });
  } else {
    fours[1] |=
        map_halves(signs >> 4, [](int bits) { return nibble_signs(bits | parity(bits) << 3); }) ^
        map_halves(signs, [](int bits) { return nibble_signs(parity(bits % 16) << 3); });
  }
  write(prepared.octets[0], fours[0]);
  write(prepared.octets[1], fours[1]);
  prepared.scales = point_scales(index, block);
}

template <HasPoints Block>
ALWAYS_INLINE Slice unpack(const Block*, int, const Prepared<Block>& prepared) {
  using Codebook = typename Block::Codebook;
  const auto levels = tabulated<Bytes>([](int i) {
    const int level = spw::level_of<Codebook>(i % 8, 0);
    return highest_level<Codebook> + (i % 16 < 8 ? level : -level);
  });
  const auto swap_halves = __m512i(tabulated<Bytes>([](int i) { return i % 16 ^ 2; }));
  constexpr __mmask64 second_halves = 0xcccccccccccccccc;
  Slice slice{{}, prepared.scales, {}};
  UNROLLED for (int k = 0; k < 4; ++k) {
    const auto low = read<__m512i>(prepared.octets[k % 2]);
    const auto high = __m512i(Halves(low) >> 4);
    const __m512i nibbles = k < 2
                                ? _mm512_mask_shuffle_epi8(low, second_halves, high, swap_halves)
                                : _mm512_mask_shuffle_epi8(high, ~second_halves, low, swap_halves);
    slice.planes[k] = Words(pick_bytes(levels, Bytes(nibbles) & 15));
  }
  return slice;
}

#endif

}  // namespace cpu::ISA
