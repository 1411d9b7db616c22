// The formats whose quants are looked up in a table. formats.hpp says how a block is read.
#pragma once

#include <string_view>

#include "spillway/codebooks.hpp"
#include "spillway/format_bits.hpp"
#include "spillway/operations.h"

namespace spw {

// A nibble picks one of 16 signed bytes: those of `Low`, then those of `High`.
template <uint64_t Low, uint64_t High>
struct NibbleLevels {
  static constexpr uint64_t low = Low;
  static constexpr uint64_t high = High;
  SPW_INLINE static int at(int code) {
    return static_cast<int8_t>((code < 8 ? Low : High) >> code % 8 * 8);
  }
};

// -127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113
using Iq4Levels = NibbleLevels<0xf6eaddcfbfad9881, 0x7159453526190d01>;
// Twice the values of E2M1: 0, 1, 2, 3, 4, 6, 8, 12, and their negatives.
using Fp4Levels = NibbleLevels<0x0c08060403020100, 0xf4f8fafcfdfeff00>;

struct IQ4_NL : Format<SPW_TYPE_IQ4_NL, 32> {
  static constexpr std::string_view name = "IQ4_NL";
  using Levels = Iq4Levels;
  uint16_t step;
  uint8_t low[16];
  SPW_INLINE int quant(int i) const { return Levels::at(nibble<16>(low, i)); }
  SPW_INLINE float scale(int) const { return float_from_half(step); }
  SPW_INLINE static float offset(int) { return 0; }
};

struct IQ4_XS : Format<SPW_TYPE_IQ4_XS, 256> {
  static constexpr std::string_view name = "IQ4_XS";
  using Levels = Iq4Levels;
  uint16_t step;
  uint16_t high_factors;  // two bits for each pair of groups
  uint8_t low_factors[4];
  uint8_t low[128];
  SPW_INLINE int quant(int i) const { return Levels::at(nibble<16>(low, i)); }
  SPW_INLINE float scale(int group) const {
    const int pair = group / 2;
    const int factor = nibble<1>(low_factors, pair) | (high_factors >> 2 * pair & 3) << 4;
    return float_from_half(step) * static_cast<float>(factor - 32);
  }
  SPW_INLINE static float offset(int) { return 0; }
};

struct MXFP4 : Format<SPW_TYPE_MXFP4, 32> {
  static constexpr std::string_view name = "MXFP4";
  using Levels = Fp4Levels;
  uint8_t exponent;  // the scale is 2^(exponent - 128)
  uint8_t low[16];
  SPW_INLINE int quant(int i) const { return Levels::at(nibble<16>(low, i)); }
  SPW_INLINE float scale(int) const {
    return float_from_bits(exponent < 2 ? 0x00200000U << exponent : (exponent - 1U) << 23);
  }
  SPW_INLINE static float offset(int) { return 0; }
};

// A file may also give each matrix a factor, which is no part of its blocks.
struct NVFP4 : Format<SPW_TYPE_NVFP4, 64> {
  static constexpr std::string_view name = "NVFP4";
  using Levels = Fp4Levels;
  static constexpr uint8_t not_a_number = 0x7f;  // counts as 0
  uint8_t steps[4];  // for each group: twice its scale, as E4M3 without a sign
  uint8_t low[32];
  SPW_INLINE int quant(int i) const { return Levels::at(nibble<8>(low, i)); }
  SPW_INLINE float scale(int group) const { return scale_of(steps[group]); }
  SPW_INLINE static float offset(int) { return 0; }
  // As a half, those bits stand for a 256th of their value, subnormal or not.
  SPW_INLINE static float scale_of(uint8_t step) {
    return step == not_a_number ? 0
                                : float_from_half(static_cast<uint16_t>((step & 127) << 7)) * 128;
  }
};

// The rest are made of a codebook's points. Each has
//   point(n):      which point its weights from n * Codebook::width are
//   signs(run):    bit j negates weight 32 * run + j; in IQ1, lowered(run) has such bits
//   factor(group): from 0 to 15; the scale is step * unit * (2 * factor + 1)

template <class Block, int32_t Type, class Points>
struct PointFormat : Format<Type, 256> {
  using Codebook = Points;
  static constexpr bool has_signs = Type != SPW_TYPE_IQ1_S && Type != SPW_TYPE_IQ1_M;
  SPW_INLINE int quant(int i) const {
    const uint32_t code = code_of<Codebook>(self().point(i / Codebook::width));
    const int level = level_of<Codebook>(code, i % Codebook::width);
    if constexpr (has_signs) {
      return (self().signs(i / 32) >> i % 32 & 1) != 0 ? -level : level;
    } else {
      return level - ((self().lowered(i / 32) >> i % 32 & 1) != 0 ? 9 : 7);
    }
  }
  SPW_INLINE float scale(int group) const {
    return float_from_half(self().step_bits()) * Block::unit *
           static_cast<float>(2 * self().factor(group) + 1);
  }
  SPW_INLINE static float offset(int) { return 0; }
  SPW_INLINE uint16_t step_bits() const { return self().step; }
  SPW_INLINE const Block& self() const { return static_cast<const Block&>(*this); }
};

SPW_INLINE uint32_t word_at(const uint16_t* halves) {
  return halves[0] | uint32_t{halves[1]} << 16;
}

// Each byte holds seven signs. The eighth makes their count even.
template <class Word>
SPW_INLINE Word with_parity(Word bytes) {
  Word parity = bytes ^ bytes << 4;
  parity ^= parity << 2;
  parity ^= parity << 1;
  return bytes | (parity & 0x80808080U);
}

// From four fields of seven bits.
template <class Word>
SPW_INLINE Word packed_signs(Word word) {
  const Word halves = (word & 0x3fff) | (word << 2 & 0x3fff0000);
  return with_parity((halves & 0x007f007f) | (halves << 1 & 0x7f007f00));
}

struct IQ3_XXS : PointFormat<IQ3_XXS, SPW_TYPE_IQ3_XXS, Iq3XxsCodebook> {
  static constexpr std::string_view name = "IQ3_XXS";
  uint16_t step;
  uint8_t low[64];
  uint16_t tails[8][2];  // for each run: 28 bits of signs, then the factor
  SPW_INLINE int point(int n) const { return low[n]; }
  SPW_INLINE uint32_t signs(int run) const { return packed_signs(word_at(tails[run])); }
  SPW_INLINE int factor(int group) const { return tails[group / 2][1] >> 12; }
  static constexpr float unit = 0.25F;
};

struct IQ3_S : PointFormat<IQ3_S, SPW_TYPE_IQ3_S, Iq3SCodebook> {
  static constexpr std::string_view name = "IQ3_S";
  uint16_t step;
  uint8_t low[64];
  uint8_t high[8];
  uint16_t sign_bits[8][2];
  uint8_t factors[4];
  SPW_INLINE int point(int n) const { return low[n] | serial_bit(high, n) << 8; }
  SPW_INLINE uint32_t signs(int run) const { return word_at(sign_bits[run]); }
  SPW_INLINE int factor(int group) const { return nibble<1>(factors, group / 2); }
  static constexpr float unit = 1;
};

struct IQ2_XXS : PointFormat<IQ2_XXS, SPW_TYPE_IQ2_XXS, Iq2XxsCodebook> {
  static constexpr std::string_view name = "IQ2_XXS";
  uint16_t step;
  struct {
    uint8_t low[4];
    uint16_t tail[2];  // 28 bits of signs, then the factor
  } runs[8];
  SPW_INLINE int point(int n) const { return runs[n / 4].low[n % 4]; }
  SPW_INLINE uint32_t signs(int run) const { return packed_signs(word_at(runs[run].tail)); }
  SPW_INLINE int factor(int group) const { return runs[group / 2].tail[1] >> 12; }
  static constexpr float unit = 0.125F;
};

struct IQ2_XS : PointFormat<IQ2_XS, SPW_TYPE_IQ2_XS, Iq2XsCodebook> {
  static constexpr std::string_view name = "IQ2_XS";
  uint16_t step;
  uint16_t octets[32];  // nine bits of point, then seven signs
  uint8_t factors[8];
  SPW_INLINE int point(int n) const { return octets[n] & 511; }
  SPW_INLINE uint32_t signs(int run) const {
    const auto seven = [&](int i) { return uint32_t{octets[4 * run + i]} >> 9 << 8 * i; };
    return with_parity(seven(0) | seven(1) | seven(2) | seven(3));
  }
  SPW_INLINE int factor(int group) const { return nibble<1>(factors, group); }
  static constexpr float unit = 0.125F;
};

struct IQ2_S : PointFormat<IQ2_S, SPW_TYPE_IQ2_S, Iq2SCodebook> {
  static constexpr std::string_view name = "IQ2_S";
  uint16_t step;
  uint8_t low[32];
  uint16_t sign_bits[8][2];
  uint8_t high[8];
  uint8_t factors[8];
  SPW_INLINE int point(int n) const { return low[n] | (high[n / 4] >> n % 4 * 2 & 3) << 8; }
  SPW_INLINE uint32_t signs(int run) const { return word_at(sign_bits[run]); }
  SPW_INLINE int factor(int group) const { return nibble<1>(factors, group); }
  static constexpr float unit = 0.125F;
};

// In eighths, a weight is -8, 0 or 8, and its octet is raised or lowered by 1.
struct IQ1_S : PointFormat<IQ1_S, SPW_TYPE_IQ1_S, Iq1Codebook> {
  static constexpr std::string_view name = "IQ1_S";
  uint16_t step;
  uint8_t low[32];
  uint16_t high[8];  // for each run: three bits for each point, three of factor, and `lowered`
  SPW_INLINE int point(int n) const { return low[n] | (high[n / 4] >> n % 4 * 3 & 7) << 8; }
  SPW_INLINE uint32_t lowered(int run) const { return 0U - (high[run] >> 15); }
  SPW_INLINE int factor(int group) const { return high[group / 2] >> 12 & 7; }
  static constexpr float unit = 0.125F;
};

struct IQ1_M : PointFormat<IQ1_M, SPW_TYPE_IQ1_M, Iq1Codebook> {
  static constexpr std::string_view name = "IQ1_M";
  uint8_t low[32];
  uint8_t high[16];     // a nibble for each point: its three top bits, and `lowered`
  uint16_t factors[4];  // each has four factors of three bits, then a nibble of the step
  SPW_INLINE int point(int n) const { return low[n] | (nibble<1>(high, n) & 7) << 8; }
  SPW_INLINE uint32_t lowered(int run) const {
    const uint32_t pairs = high[2 * run] | uint32_t{high[2 * run + 1]} << 16;
    return ((pairs >> 3 & 0x00010001) | (pairs << 1 & 0x01000100)) * 255;
  }
  SPW_INLINE int factor(int group) const { return factors[group / 4] >> group % 4 * 3 & 7; }
  static constexpr float unit = 0.125F;
  SPW_INLINE uint16_t step_bits() const {
    const auto part = [&](int i) { return factors[i] >> 12 << 4 * i; };
    return static_cast<uint16_t>(part(0) | part(1) | part(2) | part(3));
  }
  SPW_INLINE void set_step(uint16_t half) {
    for (int i = 0; i < 4; ++i) {
      factors[i] = static_cast<uint16_t>((factors[i] & 0xfff) | (half >> 4 * i & 15) << 12);
    }
  }
};

}  // namespace spw
