#include "conformance/kernels_samples.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>

#include "base/error.hpp"
#include "spillway/formats.hpp"

namespace spillway::conformance {
namespace {

// A half of either sign, between 2^exponent and 2^(exponent + 2).
uint16_t random_half(Random& random, int exponent) {
  return (random.bits() & 0x8000) | (((exponent + 15) << 10) + random.below(2048));
}

template <class Block>
void tame(Random& random, Block& block) {
  if constexpr (Block::type == SPW_TYPE_F32) block.number = random.bell() / 16;
  if constexpr (Block::type == SPW_TYPE_F16) block.bits = random_half(random, -5);
  if constexpr (Block::type == SPW_TYPE_BF16) {
    block.bits = std::bit_cast<uint32_t>(random.bell() / 16) >> 16;
  }
  // Real K-quants have subnormal steps too, which an exponent of -15 gives.
  if constexpr (requires { block.step; }) {
    block.step = random_half(random, Block::weights == 256 ? -15 : -9);
  }
  if constexpr (Block::type == SPW_TYPE_IQ1_M) block.set_step(random_half(random, -15));
  if constexpr (Block::type == SPW_TYPE_MXFP4) block.exponent = 120 + random.below(4);
  // Subnormal steps, normal ones, and the code that counts as 0.
  if constexpr (Block::type == SPW_TYPE_NVFP4) {
    for (uint8_t& step : block.steps) step = step % 32 == 31 ? Block::not_a_number : step % 32;
  }
  if constexpr (requires { block.base; }) block.base = random_half(random, -6);
  if constexpr (requires { block.offset_step; }) block.offset_step = random_half(random, -15);
  if constexpr (requires { block.scales; }) {
    block.scales.step = random_half(random, -15);
    block.scales.offset_step = random_half(random, -12);
  }
}

}  // namespace

uint64_t Random::bits() {  // SplitMix64
  uint64_t mixed = state_ += 0x9e3779b97f4a7c15;
  mixed = (mixed ^ mixed >> 30) * 0xbf58476d1ce4e5b9;
  mixed = (mixed ^ mixed >> 27) * 0x94d049bb133111eb;
  return mixed ^ mixed >> 31;
}

float Random::uniform(float low, float high) {
  return low + (high - low) * static_cast<float>(bits() >> 40) * 0x1p-24F;
}

float Random::bell() { return uniform(-1, 1) + uniform(-1, 1) + uniform(-1, 1); }

std::vector<uint8_t> Random::bytes(uint64_t count) {
  std::vector<uint8_t> result(count);
  for (uint8_t& byte : result) byte = bits();
  return result;
}

Matrix random_matrix(Random& random, uint64_t rows, uint64_t columns, float deviation, float mean) {
  Matrix matrix(rows, columns);
  for (float& value : matrix.values) value = mean + deviation * random.bell();
  return matrix;
}

Weights weights_from_bytes(Random& random, int32_t type, uint64_t rows, uint64_t columns,
                           std::vector<uint8_t> bytes) {
  Weights weights{type, std::move(bytes), Matrix(rows, columns)};
  spw::with_format(type, [&](auto block) {
    for (size_t at = 0; at < weights.bytes.size(); at += sizeof block) {
      std::memcpy(&block, &weights.bytes[at], sizeof block);
      tame(random, block);
      std::memcpy(&weights.bytes[at], &block, sizeof block);
    }
  });
  spw::decode_row(type, weights.bytes.data(), rows * columns, weights.decoded[0]);
  return weights;
}

Weights random_weights(Random& random, int32_t type, uint64_t rows, uint64_t columns) {
  return weights_from_bytes(random, type, rows, columns,
                            random.bytes(rows * spw::format_info(type).row_bytes(columns)));
}

double mean_square(std::span<const float> values) {
  double sum = 0;
  for (const float value : values) sum += square(value);
  return sum / static_cast<double>(values.size());
}

std::vector<int32_t> ranking(const std::vector<double>& keys) {
  std::vector<int32_t> order(keys.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](int32_t a, int32_t b) { return keys[a] > keys[b]; });
  return order;
}

Table<Expected> any_finite_values(uint64_t rows, uint64_t columns) {
  Table<Expected> expected(rows, columns);
  std::ranges::fill(expected.values, Expected{0, INFINITY});
  return expected;
}

void expect_close(std::string_view what, const Matrix& got, const Table<Expected>& expected) {
  std::vector<size_t> wrong;
  for (size_t i = 0; i < expected.values.size(); ++i) {
    const auto [value, bound] = expected.values[i];
    const bool close = std::isfinite(got.values[i]) && std::abs(got.values[i] - value) <= bound;
    if (!close) wrong.push_back(i);
  }
  if (wrong.empty()) return;
  std::string examples;
  for (const size_t i : {wrong.front(), wrong[wrong.size() / 2], wrong.back()}) {
    examples += fmt::format("\n  [{}, {}] is {:.7g}, expected {:.7g} within {:.3g}",
                            i / got.columns, i % got.columns, got.values[i],
                            expected.values[i].value, expected.values[i].bound);
  }
  fail("{}: {} of [{}, {}] values are wrong (NaN may mean unwritten). First, middle and last:{}",
       what, wrong.size(), got.rows, got.columns, examples);
}

void expect_same_bits(std::string_view what, const Matrix& got, const Matrix& expected) {
  Table<Expected> exact(expected.rows, expected.columns);
  for (size_t i = 0; i < exact.values.size(); ++i) exact.values[i].value = expected.values[i];
  expect_close(what, got, exact);
}

void expect_same_bytes(std::string_view what, std::span<const uint8_t> got,
                       std::span<const uint8_t> expected) {
  const auto [left, right] = std::mismatch(got.begin(), got.end(), expected.begin());
  if (left == got.end()) return;
  fail("{}: byte {} of {} is {:#04x}, expected {:#04x}", what, left - got.begin(), got.size(),
       *left, *right);
}

}  // namespace spillway::conformance
