// blend, with each mix of its steps.
#include <cmath>

#include "conformance/kernels_suite.hpp"

namespace spillway::conformance {
namespace {

constexpr double blend_epsilon = 0.25;  // large, so that leaving it out shows

// A matrix without rows is an absent operand.
struct BlendInputs {
  Matrix in;
  Matrix factor;
  Matrix gate;
  Matrix addend;
  uint64_t group = 0;
  double scale = 1;
  double cap = 0;
};

Table<Expected> blend_reference(const BlendInputs& given) {
  const auto& [in, factor, gate, addend, group, scale, cap] = given;
  // Each addition in the sum of squares is rounded.
  const double steps = 8 + std::sqrt(static_cast<double>(group));
  Table<Expected> expected(in.rows, in.columns);
  for (uint64_t t = 0; t < in.rows; ++t) {
    double root = 1;
    for (uint64_t i = 0; i < in.columns; ++i) {
      if (group > 0 && i % group == 0) {
        root = std::sqrt(mean_square({in[t] + i, group}) + blend_epsilon);
      }
      double term = in[t][i] / root;
      if (factor.rows > 0) term *= factor[0][i % factor.columns];
      if (gate.rows > 0) term *= logistic(gate[t][0]);
      const double added = addend.rows > 0 ? addend[t][i] : 0;
      const double sum = (term + added) * scale;
      const double error = steps * f32_step * (std::abs(term) + std::abs(added)) * std::abs(scale);
      expected[t][i] = {cap == 0 ? sum : cap * std::tanh(sum / cap), error + 4 * f32_step * cap};
    }
  }
  return expected;
}

// `shared` is the operand that `out` is the very same matrix as.
void try_blend(KernelSet& kernels, const BlendInputs& given, Layout layout, int shared) {
  Rig rig(kernels);
  spw::Operation blend{SPW_BLEND,
                       {rig.matrix(given.in.rows, given.in.columns, layout),
                        rig.matrix(given.in, layout), rig.matrix(given.factor, layout),
                        rig.matrix(given.gate, layout), rig.matrix(given.addend, layout)},
                       {{"group", static_cast<double>(given.group)},
                        {"epsilon", blend_epsilon},
                        {"scale", given.scale},
                        {"cap", given.cap}}};
  blend.operands[SPW_BLEND_OUT] = blend.operands[shared];
  rig.run({blend});
  const std::string what = fmt::format(
      "blend of [{}, {}] with stride {} into operand {}, with groups of {}, {} factors, {}{}scale "
      "{}, cap {}",
      given.in.rows, given.in.columns, blend.operands[SPW_BLEND_IN].stride, shared, given.group,
      given.factor.columns, given.gate.rows > 0 ? "a gate, " : "",
      given.addend.rows > 0 ? "an addend, " : "", given.scale, given.cap);
  rig.verify(what, blend.operands[SPW_BLEND_OUT], blend_reference(given));
}

}  // namespace

void add_blend_cases(KernelSuite& suite) {
  suite.add("BlendsWithEachMixOfSteps", [](KernelSet& kernels) {
    constexpr uint64_t shapes[][3] = {// tokens, columns, group
                                      {1, 5376, 5376},   {3, 173, 173}, {1, 2048, 256},
                                      {35, 96, 32},      {2, 15, 5},    {2, 3, 1},
                                      {2, 20011, 20011}, {1, 9000, 0},  {33, 173, 0}};
    Random random(9);
    for (const auto& [tokens, columns, group] : shapes) {
      for (uint64_t steps = 0; steps < 16; ++steps) {
        const float size = steps % 3 == 0 ? 1e6F : 1;
        BlendInputs given{random_matrix(random, tokens, columns, size)};
        given.group = group;
        given.scale = random.below(2) == 0 ? 1 : -17.5;
        if (steps & 1 && group > 0) given.factor = random_matrix(random, 1, group, 0.3F, 1);
        if (steps & 2) given.gate = random_matrix(random, tokens, 1, 2);
        if (steps & 4) given.addend = random_matrix(random, tokens, columns, group > 0 ? 1 : size);
        if (steps & 8) given.cap = 30;
        const Layout layout = random.below(2) == 0 ? Layout::dense : Layout::awkward;
        try_blend(kernels, given, layout, SPW_BLEND_OUT);
        try_blend(kernels, given, layout, SPW_BLEND_IN);
        if (steps & 4) try_blend(kernels, given, layout, SPW_BLEND_ADDEND);
      }
    }
  });
}

void add_blend_factor_cases(KernelSuite& suite) {
  suite.add("BlendsWithAFactorForEachRun", [](KernelSet& kernels) {
    constexpr uint64_t shapes[][3] = {// tokens, runs, group
                                      {1, 4, 2560},
                                      {3, 2, 173},
                                      {35, 8, 32},
                                      {2, 3, 1},
                                      {2, 2, 9001}};
    Random random(10);
    for (const auto& [tokens, runs, group] : shapes) {
      BlendInputs given{random_matrix(random, tokens, runs * group),
                        random_matrix(random, 1, runs * group, 0.3F, 1)};
      given.group = group;
      try_blend(kernels, given, Layout::dense, SPW_BLEND_OUT);
      try_blend(kernels, given, Layout::awkward, SPW_BLEND_IN);
      given.gate = random_matrix(random, tokens, 1, 2);
      given.addend = random_matrix(random, tokens, runs * group);
      try_blend(kernels, given, Layout::awkward, SPW_BLEND_ADDEND);
    }
  });
}

}  // namespace spillway::conformance
