#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "conformance/kernels_suite.hpp"

namespace spillway::conformance {
namespace {

constexpr float lowest_logit = -std::numeric_limits<float>::infinity();

// Returns the row's k best columns, and writes what their values should be.
std::vector<int32_t> top_k_reference(std::vector<double> row, double scale,
                                     std::span<Expected> out) {
  std::ranges::replace_if(
      row, [](double value) { return std::isnan(value); }, lowest_logit);
  std::vector<int32_t> order = ranking(row);
  order.resize(out.size());
  const double peak = scale * row[order[0]];
  double total = 0;
  for (const double value : row) total += std::exp(scale * value - peak);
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
  const spw_operand in = rig.matrix(logits, layout);
  const spw_operand values = rig.matrix(logits.rows, k, layout);
  const spw_operand indices = rig.place(spw::integers(nullptr, logits.rows, k), layout);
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

}  // namespace

void add_top_k_cases(KernelSuite& suite) {
  suite.add("TopKFindsTheLargest", [](KernelSet& kernels) {
    constexpr uint64_t shapes[][3] = {// rows, columns, k
                                      {1, 1, 1},      {3, 7, 7},     {2, 64, 64},    {33, 513, 5},
                                      {130, 4099, 1}, {5, 5000, 33}, {2, 128256, 64}};
    Random random(9);
    for (const auto& [rows, columns, k] : shapes) {
      try_top_k(kernels, random_matrix(random, rows, columns, 4), k, 1, Layout::dense);
      // Far beyond what exp can take without the peak subtracted.
      try_top_k(kernels, random_matrix(random, rows, columns, 4, 300), k, 2.5, Layout::awkward);
    }
  });

  suite.add("TopKOrdersTiesByColumnAndPutsNanLast", [](KernelSet& kernels) {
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
  });
}

}  // namespace spillway::conformance
