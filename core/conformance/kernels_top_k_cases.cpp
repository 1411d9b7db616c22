#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>

#include "conformance/kernels_cases.hpp"

namespace spillway::conformance {
namespace {

constexpr float lowest_logit = -std::numeric_limits<float>::infinity();

// Returns the row's k best columns, and writes what their values should be.
std::vector<int32_t> top_k_reference(std::vector<float> row, double scale,
                                     std::span<Expected> out) {
  std::ranges::replace_if(
      row, [](float value) { return std::isnan(value); }, lowest_logit);
  std::vector<int32_t> order(row.size());
  std::iota(order.begin(), order.end(), 0);
  std::partial_sort(
      order.begin(), order.begin() + std::ssize(out), order.end(),
      [&](int32_t a, int32_t b) { return row[a] != row[b] ? row[a] > row[b] : a < b; });
  order.resize(out.size());
  const double peak = scale * row[order[0]];
  double total = 0;
  for (const float value : row) total += std::exp(scale * value - peak);
  for (size_t i = 0; i < out.size(); ++i) {
    const double scaled = scale * row[order[i]];
    // The products may be rounded, and the total may be one long sum in f32.
    const double steps = 4 * (std::abs(scaled) + std::abs(peak)) + 64 + std::sqrt(row.size());
    out[i] = {scaled - peak - std::log(total), steps * f32_step};
  }
  return order;
}

void try_top_k(KernelSet& kernels, const Matrix& logits, uint64_t k, double scale, Layout layout) {
  Rig rig(kernels);
  const spw_operand in = rig.matrix(logits.rows, logits.columns, layout);
  rig.write(in, logits);
  const spw_operand values = rig.matrix(logits.rows, k, layout);
  spw_operand indices = rig.matrix(logits.rows, k, layout);
  indices.type = SPW_TYPE_I32;
  rig.run({{SPW_TOP_K, {values, indices, in}, {{"scale", scale}}}});

  const std::string what = fmt::format("the top {} of [{}, {}] with stride {} and scale {}", k,
                                       in.rows, in.columns, in.stride, scale);
  Matrix got = rig.read(values);
  const Matrix got_indices = rig.read(indices);
  Table<Expected> expected(logits.rows, k);
  for (uint64_t row = 0; row < logits.rows; ++row) {
    const std::vector<int32_t> order =
        top_k_reference({logits[row], logits[row] + logits.columns}, scale, {expected[row], k});
    for (uint64_t i = 0; i < k; ++i) {
      const auto column = std::bit_cast<int32_t>(got_indices[row][i]);
      if (column != order[i]) {
        fail("{}: [{}, {}] is column {}, expected {}", what, row, i, column, order[i]);
      }
      if (std::isfinite(expected[row][i].value)) continue;
      if (got[row][i] != lowest_logit) {
        fail("{}: [{}, {}] is {}, expected -infinity", what, row, i, got[row][i]);
      }
      got[row][i] = 0;
      expected[row][i] = {};
    }
  }
  expect_close(what, got, expected);
  rig.expect_margins_untouched(what);
}

void finds_the_largest(KernelSet& kernels) {
  constexpr uint64_t shapes[][3] = {// rows, columns, k
                                    {1, 1, 1},      {3, 7, 7},     {2, 64, 64},    {33, 513, 5},
                                    {130, 4099, 1}, {5, 5000, 33}, {2, 128256, 64}};
  Random random(9);
  for (const auto& [rows, columns, k] : shapes) {
    try_top_k(kernels, random_matrix(random, rows, columns, 4), k, 1, Layout::dense);
    // Far beyond what exp can take without the peak subtracted.
    try_top_k(kernels, random_matrix(random, rows, columns, 4, 300), k, 2.5, Layout::awkward);
  }
}

void orders_ties_and_nan(KernelSet& kernels) {
  for (const uint64_t columns : {70, 20000}) {
    Random random(columns);
    Matrix logits = random_matrix(random, 6, columns);
    for (uint64_t i = 0; i < columns; ++i) {
      logits[0][i] = std::round(logits[0][i]);  // has both zeros too
      logits[1][i] = -2;
      logits[2][i] = static_cast<float>(i) / 64;
      logits[3][i] = static_cast<float>(i) / -64;
      if (i % 3 == 0) logits[4][i] = std::nanf("");
      if (i < columns - 3) logits[5][i] = i % 2 == 0 ? std::nanf("") : lowest_logit;
    }
    for (const uint64_t k : {2, 64}) try_top_k(kernels, logits, k, 0.5, Layout::dense);
  }
}

}  // namespace

KernelCases top_k_cases() {
  return {{"TopKFindsTheLargest", finds_the_largest},
          {"TopKOrdersTiesByColumnAndPutsNanLast", orders_ties_and_nan}};
}

}  // namespace spillway::conformance
