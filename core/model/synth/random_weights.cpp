// Any bits are valid quants, so a block is random bytes with only its scales set.
#include "model/synth/random_weights.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>
#include <vector>

#include "spillway/formats.hpp"

namespace spillway {

namespace {

// SplitMix64.
struct RandomBits {
  uint64_t state;
  uint64_t operator()() {
    uint64_t bits = state += 0x9E3779B97F4A7C15U;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9U;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EBU;
    return bits ^ bits >> 31;
  }

  void fill(std::span<std::byte> out) {
    RandomBits local = *this;  // stays in a register, where `*this` might alias the bytes
    size_t at = 0;
    for (; at + sizeof(uint64_t) <= out.size(); at += sizeof(uint64_t)) {
      const uint64_t bits = local();
      std::memcpy(out.data() + at, &bits, sizeof bits);
    }
    for (; at < out.size(); ++at) out[at] = static_cast<std::byte>(local());
    *this = local;
  }
};

// For magnitudes below 65,504.
uint16_t half_from_float(float value) {
  const float size = std::abs(value);
  const uint32_t rest = size < 0x1p-14F
                            ? static_cast<uint32_t>(std::lround(size * 0x1p24F))
                            : (std::bit_cast<uint32_t>(size) - (112U << 23) + 0x1000) >> 13;
  return static_cast<uint16_t>(rest | (value < 0 ? 0x8000U : 0U));
}

// Of the integers from 0 to `levels` - 1: their deviation, and their root mean square.
float spread_of(int levels) { return std::sqrt(static_cast<float>(levels * levels - 1) / 12); }
float size_of(int levels) {
  return std::sqrt(static_cast<float>((levels - 1) * (2 * levels - 1)) / 6);
}

struct QuantRange {
  int levels;
  float factor = 1;  // the typical size of what multiplies the step for a group
};

QuantRange quant_range(int32_t type) {
  switch (type) {
    case SPW_TYPE_Q4_0:
    case SPW_TYPE_Q4_1:
      return {16};
    case SPW_TYPE_Q5_0:
    case SPW_TYPE_Q5_1:
      return {32};
    case SPW_TYPE_Q2_K:
      return {4, size_of(16)};
    case SPW_TYPE_Q3_K:
      return {8, spread_of(64)};
    case SPW_TYPE_Q4_K:
      return {16, size_of(64)};
    case SPW_TYPE_Q5_K:
      return {32, size_of(64)};
    case SPW_TYPE_Q6_K:
      return {64, spread_of(256)};
    default:
      return {256};
  }
}

struct BlockSteps {
  uint16_t step;
  uint16_t middle;  // the step times the mean of an unsigned quant
};

uint8_t both_nibbles(uint8_t byte) { return static_cast<uint8_t>((byte & 15) * 17); }

// Unsigned quants are centred by giving each group's offset the same factor as its scale. Signed
// ones have a mean of -1/2, which steps of either sign cancel.
template <class Block>
void set_scales(Block& block, BlockSteps steps, bool negative) {
  if constexpr (requires { block.scales; }) {
    block.scales.step = steps.step;
    block.scales.offset_step = steps.middle;
    uint8_t* factors = block.scales.factors;
    std::copy_n(factors, 4, factors + 4);
    std::transform(factors + 8, factors + 12, factors + 8, both_nibbles);
  } else if constexpr (requires { block.offset_step; }) {
    block.step = steps.step;
    block.offset_step = steps.middle;
    std::ranges::transform(block.factors, block.factors, both_nibbles);
  } else if constexpr (requires { block.base; }) {
    block.step = steps.step;
    block.base = steps.middle | 0x8000U;
  } else {
    block.step = steps.step | (negative ? 0x8000U : 0U);
  }
}

template <class Block>
void shape_quantised(std::span<Block> blocks, float deviation, RandomBits random) {
  const auto [levels, factor] = quant_range(Block::type);
  std::array<BlockSteps, 16> choices{};
  for (size_t i = 0; i < choices.size(); ++i) {
    const float variation = (static_cast<float>(i) + 24) / 32;
    const uint16_t step = half_from_float(variation * deviation / (spread_of(levels) * factor));
    choices[i] = {step,
                  half_from_float(spw::float_from_half(step) * static_cast<float>(levels - 1) / 2)};
  }
  for (Block& block : blocks) {
    const uint64_t bits = random();
    set_scales(block, choices[bits % choices.size()], (bits >> 63) != 0);
  }
}

// The largest step of NVFP4 whose scale is at most `size`, but not the last.
uint8_t fp4_step_below(float size) {
  uint8_t step = 0;
  while (step + 2 < spw::NVFP4::not_a_number && spw::NVFP4::scale_of(step + 1) <= size) ++step;
  return step;
}

// For MXFP4 and NVFP4, `size` is one of their scales.
template <class Block>
void set_step(Block& block, float size) {
  if constexpr (Block::type == SPW_TYPE_MXFP4) {
    block.exponent = static_cast<uint8_t>((std::bit_cast<uint32_t>(size) >> 23) + 1);
  } else if constexpr (Block::type == SPW_TYPE_NVFP4) {
    std::ranges::fill(block.steps, fp4_step_below(size));
  } else if constexpr (Block::type == SPW_TYPE_IQ1_M) {
    block.set_step(half_from_float(size));
  } else {
    block.step = half_from_float(size);
  }
}

// The root mean square of a format's weights when its step is 1.
template <class Block>
float unit_deviation() {
  static const float deviation = [] {
    constexpr uint64_t count = 1 << 16;
    std::vector<Block> blocks(count / Block::weights);
    RandomBits{}.fill(std::as_writable_bytes(std::span(blocks)));
    for (Block& block : blocks) set_step(block, 1);
    double squares = 0;
    for (uint64_t i = 0; i < count; ++i) squares += std::pow(spw::weight_at(blocks.data(), i), 2);
    return static_cast<float>(std::sqrt(squares / count));
  }();
  return deviation;
}

template <class Block>
void shape_by_sample(std::span<Block> blocks, float deviation, RandomBits random) {
  const float step = deviation / unit_deviation<Block>();
  for (Block& block : blocks) {
    const uint64_t bits = random();
    const float fraction = static_cast<float>(bits & 1023) / 1024;
    if constexpr (Block::type == SPW_TYPE_MXFP4) {
      // Picks between two powers of two so that the mean square is right.
      const float below = std::bit_cast<float>(std::bit_cast<uint32_t>(step) & 0x7f800000);
      set_step(block, below * below * (1 + 3 * fraction) < step * step ? 2 * below : below);
    } else {
      set_step(block, step * (0.75F + fraction / 2) * ((bits >> 63) != 0 ? -1.0F : 1.0F));
    }
  }
}

// Each group picks between two steps so that the mean square is right.
void shape_by_sample(std::span<spw::NVFP4> blocks, float deviation, RandomBits /*random*/) {
  const float size = deviation / unit_deviation<spw::NVFP4>();
  const uint8_t below = fp4_step_below(size);
  const float low = spw::NVFP4::scale_of(below);
  const float high = spw::NVFP4::scale_of(below + 1);
  const float higher_of_256 = 256 * (size * size - low * low) / (high * high - low * low);
  for (spw::NVFP4& block : blocks) {
    for (uint8_t& step : block.steps)
      step = static_cast<float>(step) < higher_of_256 ? below + 1 : below;
  }
}

// Uniform, between -sqrt(3) and sqrt(3) deviations.
template <class Block>
void shape_floats(std::span<Block> blocks, float deviation) {
  const float reach = deviation * std::sqrt(3.0F);
  if constexpr (Block::type == SPW_TYPE_F32) {
    for (Block& block : blocks) {
      block.number = static_cast<float>(std::bit_cast<int32_t>(block)) * 0x1p-31F * reach;
    }
  } else {
    std::array<uint16_t, 2048> values{};
    for (size_t i = 0; i < values.size(); ++i) {
      const float value = (static_cast<float>(2 * i + 1) / values.size() - 1) * reach;
      values[i] = Block::type == SPW_TYPE_F16 ? half_from_float(value)
                                              : std::bit_cast<uint32_t>(value) >> 16;
    }
    for (Block& block : blocks) block.bits = values[block.bits % values.size()];
  }
}

}  // namespace

uint64_t derive_seed(uint64_t seed, uint64_t part) {
  return RandomBits{RandomBits{seed}() ^ part}();
}

void fill_random_weights(int32_t type, float deviation, uint64_t seed, std::span<std::byte> out) {
  RandomBits random{seed};
  random.fill(out);
  spw::with_format(type, [&]<class Block>(Block) {
    const std::span blocks(reinterpret_cast<Block*>(out.data()), out.size() / sizeof(Block));
    if constexpr (!spw::LinearFormats::has(Block::type)) {
      shape_by_sample(blocks, deviation, random);
    } else if constexpr (Block::quantised) {
      shape_quantised(blocks, deviation, random);
    } else {
      shape_floats(blocks, deviation);
    }
  });
}

void scale_weights(int32_t type, float factor, std::span<std::byte> weights) {
  if (type == SPW_TYPE_F32) {
    for (float& number : std::span(reinterpret_cast<float*>(weights.data()), weights.size() / 4))
      number *= factor;
    return;
  }
  for (uint16_t& half :
       std::span(reinterpret_cast<uint16_t*>(weights.data()), weights.size() / 2)) {
    half = half_from_float(spw::float_from_half(half) * factor);
  }
}

void fill_random_choices(uint32_t experts, uint64_t chosen, uint64_t seed,
                         std::span<int32_t> rows) {
  RandomBits random{seed};
  std::vector<int32_t> deck(experts);
  std::iota(deck.begin(), deck.end(), 0);
  const uint64_t dealt = experts / chosen * chosen;  // from one deck, which is whole rows
  for (uint64_t i = 0; i < rows.size(); ++i) {
    const uint64_t top = i % dealt;
    std::swap(deck[top], deck[top + random() % (experts - top)]);
    rows[i] = deck[top];
  }
}

}  // namespace spillway
