// `unpack` for the formats that are made of a codebook's points, by loading each from a table.
#pragma once

#include <array>
#include <bit>

#include "octets.hpp"

namespace cpu::ISA {

template <class Block>
concept HasPoints = requires {
  typename Block::Codebook;
};

template <class Block>
concept HasSigns = HasPoints<Block> && Block::has_signs;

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
#if ISA_LANES == 8
  const Floats unit = splat_half(block.step_bits()) * Block::unit;
  return multiply_add(to_floats(Ints(group_factors(index, block))), unit + unit, unit);
#else
  const auto by_factor =
      tabulated<Floats>([](int factor) { return (2 * factor + 1) * Block::unit; });
  return splat_half(block.step_bits()) *
         _mm512_permutexvar_ps(__m512i(group_factors(index, block)), by_factor);
#endif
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
  Halves signs;                   // in IQ1, what raises each octet's levels
  uint16_t octets[2][2 * lanes];  // the numbers of each octet's points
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

#ifndef __AVX512VBMI__

constexpr int parity(int bits) { return std::popcount(static_cast<unsigned>(bits)) % 2; }

template <HasSigns Block>
ALWAYS_INLINE void prepare(const Block& block, int index, Prepared<Block>& prepared) {
  prepare_loads(block, index, prepared);
  Halves signs = stored_signs(index, block);
  if constexpr (!stores_all_signs<Block>) {
    const auto eighths = tabulated<Bytes>([](int i) { return parity(i % 16) << 7; });
    signs |= Halves(pick_bytes(eighths, Bytes(signs ^ signs >> 4)));
  }
  prepared.signs = signs;
}

template <HasSigns Block>
ALWAYS_INLINE auto unpack(const Block* block, int index, const Prepared<Block>& prepared) {
  Slice slice = load_points(*block, index, prepared);
  const Bytes by_octet[2] = {fill_lanes<0>(prepared.signs), fill_lanes<1>(prepared.signs)};
  const auto negated = [&](int k) { return Words(by_octet[k / 2]) & 0x08040201U << k % 2 * 4; };
#if ISA_LANES == 8
  SignsApart weights{slice, {}};
  // Any bit carries 127 into the negative.
  UNROLLED for (int k = 0; k < 4; ++k) weights.signs[k] = negated(k) + 0x7f7f7f7f;
  return weights;
#else
  constexpr uint8_t bias = quants_of<Block>.bias;
  UNROLLED for (int k = 0; k < 4; ++k) {
    const auto levels = Bytes(slice.planes[k]);
    slice.planes[k] = Words(Bytes(negated(k)) != 0 ? bias - levels : bias + levels);
  }
  return slice;
#endif
}

#endif

}  // namespace cpu::ISA
