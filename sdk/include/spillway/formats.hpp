// The weight formats, each described once, for host and device code alike.
//
// A row is a run of blocks. A float format's block is one weight, with `value()`. A quantised
// block is made of groups of 16 weights: weight i is
//     scale(i / 16) * quant(i) - offset(i / 16)
#pragma once

#include <cstdint>
#include <string_view>

#include "spillway/codebook_formats.hpp"
#include "spillway/format_bits.hpp"
#include "spillway/operations.h"

namespace spw {

struct F32 : Format<SPW_TYPE_F32, 1> {
  static constexpr std::string_view name = "F32";
  float number;
  SPW_INLINE float value() const { return number; }
};

struct F16 : Format<SPW_TYPE_F16, 1> {
  static constexpr std::string_view name = "F16";
  uint16_t bits;
  SPW_INLINE float value() const { return float_from_half(bits); }
};

struct BF16 : Format<SPW_TYPE_BF16, 1> {
  static constexpr std::string_view name = "BF16";
  uint16_t bits;
  SPW_INLINE float value() const { return float_from_bits(uint32_t{bits} << 16); }
};

struct Q2_0 : Format<SPW_TYPE_Q2_0, 64> {
  static constexpr std::string_view name = "Q2_0";
  uint16_t step;
  uint8_t low[16];
  SPW_INLINE int quant(int i) const { return (low[i / 4] >> (i % 4 * 2) & 3) - 1; }
  SPW_INLINE float scale(int) const { return float_from_half(step); }
  SPW_INLINE static float offset(int) { return 0; }
};

struct Q4_0 : Format<SPW_TYPE_Q4_0, 32> {
  static constexpr std::string_view name = "Q4_0";
  uint16_t step;
  uint8_t low[16];
  SPW_INLINE int quant(int i) const { return nibble<16>(low, i) - 8; }
  SPW_INLINE float scale(int) const { return float_from_half(step); }
  SPW_INLINE static float offset(int) { return 0; }
};

struct Q4_1 : Format<SPW_TYPE_Q4_1, 32> {
  static constexpr std::string_view name = "Q4_1";
  uint16_t step;
  uint16_t base;
  uint8_t low[16];
  SPW_INLINE int quant(int i) const { return nibble<16>(low, i); }
  SPW_INLINE float scale(int) const { return float_from_half(step); }
  SPW_INLINE float offset(int) const { return -float_from_half(base); }
};

struct Q5_0 : Format<SPW_TYPE_Q5_0, 32> {
  static constexpr std::string_view name = "Q5_0";
  uint16_t step;
  uint8_t high[4];
  uint8_t low[16];
  SPW_INLINE int quant(int i) const { return (nibble<16>(low, i) | serial_bit(high, i) << 4) - 16; }
  SPW_INLINE float scale(int) const { return float_from_half(step); }
  SPW_INLINE static float offset(int) { return 0; }
};

struct Q5_1 : Format<SPW_TYPE_Q5_1, 32> {
  static constexpr std::string_view name = "Q5_1";
  uint16_t step;
  uint16_t base;
  uint8_t high[4];
  uint8_t low[16];
  SPW_INLINE int quant(int i) const { return nibble<16>(low, i) | serial_bit(high, i) << 4; }
  SPW_INLINE float scale(int) const { return float_from_half(step); }
  SPW_INLINE float offset(int) const { return -float_from_half(base); }
};

struct Q8_0 : Format<SPW_TYPE_Q8_0, 32> {
  static constexpr std::string_view name = "Q8_0";
  uint16_t step;
  int8_t quants[32];
  SPW_INLINE int quant(int i) const { return quants[i]; }
  SPW_INLINE float scale(int) const { return float_from_half(step); }
  SPW_INLINE static float offset(int) { return 0; }
};

struct Q2_K : Format<SPW_TYPE_Q2_K, 256> {
  static constexpr std::string_view name = "Q2_K";
  uint8_t factors[16];  // for each group: the scale's in the low nibble, the offset's in the high
  uint8_t low[64];
  uint16_t step;
  uint16_t offset_step;
  SPW_INLINE int quant(int i) const { return crumb(low, i); }
  SPW_INLINE float scale(int group) const {
    return float_from_half(step) * static_cast<float>(factors[group] & 15);
  }
  SPW_INLINE float offset(int group) const {
    return float_from_half(offset_step) * static_cast<float>(factors[group] >> 4);
  }
};

struct Q3_K : Format<SPW_TYPE_Q3_K, 256> {
  static constexpr std::string_view name = "Q3_K";
  uint8_t high[32];
  uint8_t low[64];
  uint8_t factors[12];  // six bits for each group: 16 nibbles, then 16 pairs of bits
  uint16_t step;
  SPW_INLINE int quant(int i) const { return (crumb(low, i) | plane_bit(high, i) << 2) - 4; }
  SPW_INLINE float scale(int group) const {
    const int top = factors[8 + group % 4] >> (group / 4 * 2) & 3;
    return float_from_half(step) * static_cast<float>((nibble<8>(factors, group) | top << 4) - 32);
  }
  SPW_INLINE static float offset(int) { return 0; }
};

// The head of Q4_K and Q5_K: a six-bit scale and offset for each pair of groups.
struct SixBitScales {
  uint16_t step;
  uint16_t offset_step;
  uint8_t factors[12];
  SPW_INLINE float scale(int group) const { return float_from_half(step) * factor(group / 2, 0); }
  SPW_INLINE float offset(int group) const {
    return float_from_half(offset_step) * factor(group / 2, 4);
  }
  // `side` is 0 for scales and 4 for offsets: both a byte offset and a shift.
  SPW_INLINE float factor(int pair, int side) const {
    const int head = factors[side + pair % 4];
    return static_cast<float>(pair < 4 ? head & 63
                                       : (factors[4 + pair] >> side & 15) | (head >> 6) << 4);
  }
};

struct Q4_K : Format<SPW_TYPE_Q4_K, 256> {
  static constexpr std::string_view name = "Q4_K";
  SixBitScales scales;
  uint8_t low[128];
  SPW_INLINE int quant(int i) const { return nibble<32>(low, i); }
  SPW_INLINE float scale(int group) const { return scales.scale(group); }
  SPW_INLINE float offset(int group) const { return scales.offset(group); }
};

struct Q5_K : Format<SPW_TYPE_Q5_K, 256> {
  static constexpr std::string_view name = "Q5_K";
  SixBitScales scales;
  uint8_t high[32];
  uint8_t low[128];
  SPW_INLINE int quant(int i) const { return nibble<32>(low, i) | plane_bit(high, i) << 4; }
  SPW_INLINE float scale(int group) const { return scales.scale(group); }
  SPW_INLINE float offset(int group) const { return scales.offset(group); }
};

struct Q6_K : Format<SPW_TYPE_Q6_K, 256> {
  static constexpr std::string_view name = "Q6_K";
  uint8_t low[128];
  uint8_t high[64];
  int8_t factors[16];
  uint16_t step;
  SPW_INLINE int quant(int i) const { return (nibble<64>(low, i) | crumb(high, i) << 4) - 32; }
  SPW_INLINE float scale(int group) const {
    return float_from_half(step) * static_cast<float>(factors[group]);
  }
  SPW_INLINE static float offset(int) { return 0; }
};

// Weight `column` of a row.
template <class Block>
SPW_INLINE float weight_at(const Block* row, uint64_t column) {
  if constexpr (Block::quantised) {
    const Block& block = row[column / Block::weights];
    const int i = static_cast<int>(column % Block::weights);
    const int group = i / group_weights;
    return block.scale(group) * static_cast<float>(block.quant(i)) - block.offset(group);
  } else {
    return row[column].value();
  }
}

template <class... Blocks>
struct FormatList {
  static constexpr uint64_t mask = ((uint64_t{1} << Blocks::type) | ...);  // a bit for each type
  static constexpr bool has(int32_t type) { return ((type == Blocks::type) || ...); }
  template <class... More>
  FormatList<Blocks..., More...> operator+(FormatList<More...>) const;  // only for its type

  // Calls `visit(Block{})` for each format.
  template <class Visitor>
  static void for_each(Visitor&& visit) {
    (visit(Blocks{}), ...);
  }
};

// What every kernel set takes: floats, and the evenly spaced quants other than Q2_0.
using LinearFormats =
    FormatList<F32, F16, BF16, Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q2_K, Q3_K, Q4_K, Q5_K, Q6_K>;
using CodebookFormats =
    FormatList<IQ4_NL, IQ4_XS, MXFP4, NVFP4, IQ3_XXS, IQ3_S, IQ2_XXS, IQ2_XS, IQ2_S, IQ1_S, IQ1_M>;
using Formats = decltype(LinearFormats{} + FormatList<Q2_0>{} + CodebookFormats{});

// Calls `visit(Block{})` for the format of `type`. False when there is none.
template <class List = Formats, class Visitor>
bool with_format(int32_t type, Visitor&& visit) {
  bool found = false;
  List::for_each([&](auto block) {
    if (decltype(block)::type != type) return;
    found = true;
    visit(block);
  });
  return found;
}

// A format as plain numbers. `block_weights` is 0 for a type that is no weight format.
struct FormatInfo {
  std::string_view name;
  uint64_t block_weights = 0;
  uint64_t block_bytes = 0;
  uint64_t row_bytes(uint64_t columns) const { return columns / block_weights * block_bytes; }
};

inline FormatInfo format_info(int32_t type) {
  FormatInfo info;
  with_format(type, [&](auto block) {
    using Block = decltype(block);
    info = {Block::name, Block::weights, sizeof(Block)};
  });
  return info;
}

inline void decode_row(int32_t type, const void* row, uint64_t columns, float* out) {
  with_format(type, [&](auto block) {
    const auto* blocks = static_cast<const decltype(block)*>(row);
    for (uint64_t column = 0; column < columns; ++column) out[column] = weight_at(blocks, column);
  });
}

}  // namespace spw
