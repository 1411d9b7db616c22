// `unpack` for IQ2 and IQ3 with VBMI and GFNI, which permute the codebook itself, 64 points at a
// time. Those come from two sides: the first and second points of a block's octets where a point is
// 4 weights, and two blocks where it is 8.
#pragma once

#include "unpack_points.hpp"

namespace cpu::ISA {

// The points lie so that `interleave` puts each side's octets in the order of a slice.
constexpr int side_of_point(int point) { return point / 8 % 2; }
constexpr int octet_of_point(int point) {
  const int half = point / 16 * 8 + point % 8;
  return half / 16 * 16 + octet_of_half(half);
}

// For each point, byte `Place{}(octet, side)` of what `bytes(block)` gives.
template <class Block, class Source, class Place>
ALWAYS_INLINE Bytes point_bytes(const Block& first, const Block& second, Source bytes, Place) {
  const auto places =
      __m512i(tabulated<Bytes>([](int i) { return Place{}(octet_of_point(i), side_of_point(i)); }));
  const __m512i picked = _mm512_permutexvar_epi8(places, bytes(first));
  if constexpr (Block::Codebook::width == 4) return Bytes(picked);
  return Bytes(_mm512_mask_permutexvar_epi8(picked, 0xff00ff00ff00ff00, places, bytes(second)));
}

// Byte i is the 8 bits from bit `Start{}(i)` of the 64 that it lies in.
template <class Start>
ALWAYS_INLINE __m512i bit_fields(__m512i bits, Start start) {
  return _mm512_multishift_epi64_epi8(__m512i(tabulated<Bytes>(start)), bits);
}

// A byte of each for each point.
struct PointFields {
  Bytes low;   // of its number
  Bytes high;  // starts with the number's other bits, if it has any
  Bytes signs;
};

// IQ2_XS has its signs in the byte of `high`.
template <class Block>
inline constexpr int first_sign_bit = Block::type == SPW_TYPE_IQ2_XS ? 1 : 0;

template <class Block>
ALWAYS_INLINE PointFields point_fields(const Block& first, const Block& second) {
  const auto pick = [&](auto bytes, auto place) {
    return point_bytes(first, second, bytes, place);
  };
  const auto by_octet = [](int octet, int) { return octet; };
  const auto by_point = [](int octet, int side) { return 2 * octet + side; };
  const auto half_vector = [](const void* at) { return _mm512_castsi256_si512(read<__m256i>(at)); };
  PointFields fields{};
  if constexpr (Block::type == SPW_TYPE_IQ2_XS) {
    const auto octets = [](const Block& block) { return read<__m512i>(block.octets); };
    fields.low = pick(octets, [](int octet, int) { return 2 * octet; });
    fields.high = fields.signs = pick(octets, [](int octet, int) { return 2 * octet + 1; });
  } else if constexpr (Block::type == SPW_TYPE_IQ2_XXS) {
    const auto runs = [](const Block& block) {
      return bit_fields(read<__m512i>(block.runs),
                        [](int i) { return i % 8 < 4 ? i % 4 * 8 : 32 + i % 4 * 7; });
    };
    fields.low = pick(runs, [](int octet, int) { return octet / 4 * 8 + octet % 4; });
    fields.signs = pick(runs, [](int octet, int) { return octet / 4 * 8 + octet % 4 + 4; });
  } else if constexpr (Block::type == SPW_TYPE_IQ3_XXS) {
    const auto tails = [&](const Block& block) {
      return bit_fields(half_vector(block.tails), [](int i) { return i / 4 % 2 * 32 + i % 4 * 7; });
    };
    fields.low = pick([](const Block& block) { return read<__m512i>(block.low); }, by_point);
    fields.signs = pick(tails, by_octet);
  } else {
    constexpr bool fours = Block::Codebook::width == 4;
    if constexpr (fours) {
      fields.low = pick([](const Block& block) { return read<__m512i>(block.low); }, by_point);
    } else {
      fields.low = pick([&](const Block& block) { return half_vector(block.low); }, by_octet);
    }
    fields.signs = pick([&](const Block& block) { return half_vector(block.sign_bits); }, by_octet);
    const __m512i high = _mm512_mask_set1_epi64(_mm512_set1_epi64(read<int64_t>(first.high)), 0xaa,
                                                read<int64_t>(second.high));
    fields.high = Bytes(bit_fields(
        high, [](int i) { return 2 * octet_of_point(i) + (fours ? side_of_point(i) : 0); }));
  }
  return fields;
}

// A point is two bytes, whose nibble j has the level of weight j. In a point of 8 that takes two
// bits, and the two above them are weight j + 4's.
template <class Codebook, int Byte>
alignas(cache_line_bytes) inline constexpr auto code_table = [] {
  constexpr auto codes = Codebook::codes();
  std::array<uint8_t, Codebook::size> bytes{};
  for (int n = 0; n < Codebook::size; ++n) {
    const uint32_t code = codes.at[n];
    bytes[n] = static_cast<uint8_t>((code | code >> 16 << 2) >> 8 * Byte);
  }
  return bytes;
}();

// `table[number % Size]` for each point.
template <int Size>
ALWAYS_INLINE Bytes look_up(const uint8_t* table, const PointFields& points) {
  if constexpr (Size == 256) {
    // The bytes that a permutation leaves out keep their numbers for the next.
    const auto among_128 = [&](int first, __m512i places, __mmask64 chosen) {
      return _mm512_mask2_permutex2var_epi8(read<__m512i>(table + first), places, chosen,
                                            read<__m512i>(table + first + 64));
    };
    const __mmask64 upper = _mm512_movepi8_mask(__m512i(points.low));
    return Bytes(among_128(0, among_128(128, __m512i(points.low), upper), _knot_mask64(upper)));
  } else {
    return Bytes(_mm512_mask_blend_epi8(
        _mm512_test_epi8_mask(__m512i(points.high), _mm512_set1_epi8(Size / 512)),
        __m512i(look_up<Size / 2>(table, points)),
        __m512i(look_up<Size / 2>(table + Size / 2, points))));
  }
}

// Row `row` of the matrix over GF(2) that gives a byte of each point its signs: the stored bits
// whose parity is one bit of it. A nibble's top bit is the sign of weight j, and in a point of 8
// its lowest is that of weight j + 4.
template <class Block, int Byte>
constexpr int sign_row(int row) {
  const int bit = 7 - row % 8;
  const bool fours = Block::Codebook::width == 4;
  if (bit % 4 != 3 && (fours || bit % 4 != 0)) return 0;
  const bool later = fours ? side_of_point(row) == 1 : bit % 4 == 0;
  const int weight = 2 * Byte + bit / 4 + (later ? 4 : 0);
  return (weight < 7 || stores_all_signs<Block> ? 1 << weight : 127) << first_sign_bit<Block>;
}

// For each side, a half for each octet.
struct Sides {
  Halves of[2];
};

ALWAYS_INLINE Sides interleave(Bytes low, Bytes high) {
  return {{Halves(_mm512_unpacklo_epi8(__m512i(low), __m512i(high))),
           Halves(_mm512_unpackhi_epi8(__m512i(low), __m512i(high)))}};
}

// The bits of `chosen` that are in `mask`, and the rest of `others`.
ALWAYS_INLINE Bytes select_bits(char mask, Bytes chosen, Bytes others) {
  return Bytes(
      _mm512_ternarylogic_epi32(__m512i(chosen), __m512i(others), _mm512_set1_epi8(mask), 0xe4));
}

template <int Byte, class Block>
ALWAYS_INLINE Bytes level_codes(const PointFields& points) {
  using Codebook = typename Block::Codebook;
  return look_up<Codebook::size>(code_table<Codebook, Byte>.data(), points);
}

template <int Byte, class Block>
ALWAYS_INLINE Bytes sign_codes(const PointFields& points) {
  const auto matrices = tabulated<Bytes>([](int row) { return sign_row<Block, Byte>(row); });
  return Bytes(_mm512_gf2p8affine_epi64_epi8(__m512i(points.signs), __m512i(matrices), 0));
}

// A nibble, with level and sign, for the first four weights of each octet and for its last four.
template <HasSigns Block>
struct Prepared<Block> {
  Halves fours[2];
};

template <HasSigns Block>
inline constexpr bool prepared_in_pairs<Block> = Block::Codebook::width == 8;

template <HasSigns Block>
ALWAYS_INLINE void prepare(const Block& block, int, Prepared<Block>& prepared) {
  const PointFields points = point_fields(block, block);
  const Sides fours = interleave(level_codes<0, Block>(points) | sign_codes<0, Block>(points),
                                 level_codes<1, Block>(points) | sign_codes<1, Block>(points));
  UNROLLED for (int n = 0; n < 2; ++n) prepared.fours[n] = fours.of[n];
}

template <HasSigns Block>
ALWAYS_INLINE void prepare(const Block& first, const Block& second, Prepared<Block>& of_first,
                           Prepared<Block>& of_second) {
  const PointFields points = point_fields(first, second);
  const Bytes levels[2] = {level_codes<0, Block>(points), level_codes<1, Block>(points)};
  const Bytes signs[2] = {sign_codes<0, Block>(points), sign_codes<1, Block>(points)};
  const auto merge = [](const Bytes* below, const Bytes* above) {
    return interleave(select_bits(0x33, below[0], above[0]), select_bits(0x33, below[1], above[1]));
  };
  const Sides fours[2] = {merge(levels, signs), merge(signs, levels)};
  UNROLLED for (int n = 0; n < 2; ++n) {
    of_first.fours[n] = fours[n].of[0];
    of_second.fours[n] = fours[n].of[1];
  }
}

template <class Codebook, int Plane>
ALWAYS_INLINE Words unpack_plane(Halves fours) {
  const auto levels = tabulated<Bytes>([](int i) {
    constexpr bool sign_below = Codebook::width == 8 && Plane % 2 == 1;
    const int level = spw::level_of<Codebook>(sign_below ? i % 16 / 4 : i % 8, 0);
    return highest_level<Codebook> + ((i & (sign_below ? 1 : 8)) == 0 ? level : -level);
  });
  const __m512i nibbles =
      bit_fields(__m512i(fours), [](int i) { return i / 4 % 2 * 32 + Plane / 2 * 16 + i % 4 * 4; });
  return Words(_mm512_permutexvar_epi8(nibbles, __m512i(levels)));
}

template <HasSigns Block>
ALWAYS_INLINE Slice unpack(const Block* block, int, const Prepared<Block>& prepared) {
  using Codebook = typename Block::Codebook;
  const auto& fours = prepared.fours;
  return {{unpack_plane<Codebook, 0>(fours[0]), unpack_plane<Codebook, 1>(fours[1]),
           unpack_plane<Codebook, 2>(fours[0]), unpack_plane<Codebook, 3>(fours[1])},
          point_scales(0, *block),
          Floats{}};
}

}  // namespace cpu::ISA
