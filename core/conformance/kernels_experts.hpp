// experts: one operation with random contents, on the device and in the reference.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <string>
#include <vector>

#include "conformance/kernels_projection.hpp"
#include "conformance/kernels_suite.hpp"

namespace spillway::conformance {

struct ExpertShape {
  uint64_t tokens = 0;
  uint64_t hidden = 0;
  uint64_t inner = 0;
  std::array<int32_t, 3> types{};  // of gate, up and down
  uint64_t experts = 5;
  uint64_t choices = 2;
  int32_t curve = SPW_CURVE_SILU;
  unsigned biases = 0;  // bits 0, 1 and 2 give one to gate, up and down
  Layout layout = Layout::dense;
  float gain = 4;       // the deviation of the gates, which at 4 reach every part of a curve
  unsigned scales = 0;  // as `biases`
  double limit = 0;
  bool normalised = true;  // it has a factor
};

inline constexpr uint64_t most_networks = 5;
inline constexpr double expert_epsilon = 0.25;  // large, so that leaving it out shows

// How far the curve moves when the gate and the factor go to the ends of their bounds.
inline double curve_bound(int32_t curve, Expected gate, Expected up, double limit) {
  const double middle = curve_reference(curve, gate.value, up.value, limit);
  double furthest = 0;
  for (const double g : {gate.value - gate.bound, gate.value + gate.bound}) {
    for (const double u : {up.value - up.bound, up.value + up.bound}) {
      furthest = std::max(furthest, std::abs(curve_reference(curve, g, u, limit) - middle));
    }
  }
  return furthest;
}

class Experts {
 public:
  // With every expert present.
  Experts(Rig& rig, const ExpertShape& shape) : rig_(rig), shape_(shape) {
    const uint64_t tokens = shape.tokens;
    operation_ = {SPW_EXPERTS,
                  {rig.matrix(tokens * shape.choices, shape.hidden, shape.layout),
                   rig.matrix(tokens, shape.hidden, shape.layout),
                   shape.normalised ? rig.matrix(1, shape.hidden, shape.layout) : spw::absent,
                   rig.place(spw::integers(nullptr, tokens, shape.choices)),
                   {rig.allocate(shape.experts * 24, 8), shape.experts, 3, 24, SPW_TYPE_ADDRESS}},
                  {{"epsilon", expert_epsilon}, {"curve", static_cast<double>(shape.curve)}}};
    add_unless_zero(operation_, "limit", shape.limit);
    std::vector<spw_operand>& operands = operation_.operands;
    operands.resize(SPW_EXPERTS_DOWN_SCALE + 1, spw::absent);
    Random random(shape.hidden * shape.inner + tokens);
    networks_.resize(std::min(shape.experts, most_networks));
    addresses_.resize(networks_.size());
    for (size_t part = 0; part < 3; ++part) {
      const uint64_t rows = part == 2 ? shape.hidden : shape.inner;
      const uint64_t columns = part == 2 ? shape.inner : shape.hidden;
      spw_operand& weights = operands[SPW_EXPERTS_GATE + part];
      for (size_t i = 0; i < networks_.size(); ++i) {
        networks_[i][part] = random_weights(random, shape.types[part], rows, columns);
        weights = rig.weights(shape.types[part], rows, columns);
        rig.write(weights.data, networks_[i][part].bytes);
        addresses_[i][part] = reinterpret_cast<uint64_t>(weights.data);
      }
      weights.data = nullptr;
      const bool biased = (shape.biases >> part & 1) != 0;
      // As large as what they are added to, so that leaving one out shows.
      const double products =
          static_cast<double>(columns) * mean_square(networks_[0][part].decoded.values);
      const double size = part == 2 ? square(shape.gain) / 2 * std::sqrt(products) : shape.gain / 2;
      biases_[part] =
          random_matrix(random, shape.experts, rows, biased ? static_cast<float>(size) : 0);
      if (biased) operands[SPW_EXPERTS_GATE_BIAS + part] = rig.matrix(biases_[part], shape.layout);
      if ((shape.scales >> part & 1) == 0) continue;
      scales_[part] = random_matrix(random, shape.experts, 1);
      operands[SPW_EXPERTS_GATE_SCALE + part] = rig.matrix(scales_[part], Layout::dense);
    }
    const double spread =
        std::sqrt(static_cast<double>(shape.hidden) * mean_square(networks_[0][0].decoded.values));
    x_size_ = static_cast<float>(shape.gain / spread);
    if (shape.normalised) factor_ = rig.draw(random, operands[SPW_EXPERTS_FACTOR], x_size_);
    offer(std::vector<bool>(shape.experts, true));
    fill(random.bits());
  }

  const spw::Operation& operation() const { return operation_; }
  // Other tokens and choices at the same addresses.
  void fill(uint64_t seed) {
    Random random(seed);
    in_ = random_matrix(random, shape_.tokens, shape_.hidden);
    choices_.clear();
    for (uint64_t token = 0; token < shape_.tokens; ++token) {
      constexpr float sizes[] = {1, 1e6F, 1, 0, 1, 1e-6F, 1};
      const float size =
          shape_.normalised ? sizes[token % 7] : std::min(sizes[token % 7], 2.0F) * x_size_;
      for (float& value : std::span(in_[token], in_.columns)) value *= size;
      // Experts near the end of the table get many tokens, and those near its start few or none.
      const auto first = std::ssize(choices_);
      while (choices_.size() < (token + 1) * shape_.choices) {
        const auto expert = static_cast<int32_t>(shape_.experts - 1 -
                                                 random.below(1 + random.below(shape_.experts)));
        if (std::count(choices_.begin() + first, choices_.end(), expert) == 0) {
          choices_.push_back(expert);
        }
      }
    }
    rig_.write(operation_.operands[SPW_EXPERTS_IN], in_);
    rig_.write(operation_.operands[SPW_EXPERTS_CHOICES].data, choices_);
  }

  // Leaves in the table the experts whose entry is true.
  void offer(const std::vector<bool>& present) {
    std::vector<std::array<uint64_t, 3>> table(shape_.experts);
    for (size_t expert = 0; expert < table.size(); ++expert) {
      if (present[expert]) table[expert] = addresses_[expert % addresses_.size()];
    }
    rig_.write(operation_.operands[SPW_EXPERTS_TABLE].data, table);
  }

  int32_t expert_of(uint64_t row) const { return choices_[row]; }
  // Holds the output against the reference, and returns it. Of the rows, each `step`th is checked.
  Matrix verify(uint64_t step = 1) const {
    const spw_operand& out = operation_.operands[SPW_EXPERTS_OUT];
    Table<Expected> expected = any_finite_values(out.rows, out.columns);
    for (uint64_t row = 0; row < out.rows; row += step) {
      std::ranges::copy(row_reference(row), expected[row]);
    }
    return rig_.verify(describe(), out, expected);
  }

  std::string describe() const {
    const auto name = [&](size_t part) {
      return fmt::format("{}{}", spw::format_info(shape_.types[part]).name,
                         (shape_.biases >> part & 1) != 0 ? " with bias" : "");
    };
    return fmt::format(
        "{} tokens ({}) through {} of {} experts [{}, {}] of {}, {} and {}, with curve {}, gain "
        "{}, limit {} and {} factor",
        shape_.tokens, name_of(shape_.layout), shape_.choices, shape_.experts, shape_.inner,
        shape_.hidden, name(0), name(1), name(2), shape_.curve, shape_.gain, shape_.limit,
        shape_.normalised ? "a" : "no");
  }

 private:
  std::vector<Expected> project(size_t part, int32_t expert, const std::vector<double>& in,
                                const std::vector<double>& in_variances) const {
    const Weights& weights = networks_[expert % networks_.size()][part];
    std::vector<double> variances = product_variances(in, weights.type, false);
    for (size_t i = 0; i < in_variances.size(); ++i) variances[i] += in_variances[i];
    const double scale = scales_[part].rows > 0 ? scales_[part][expert][0] : 1;
    std::vector<Expected> out(weights.decoded.rows);
    for (size_t row = 0; row < out.size(); ++row) {
      const double bias = biases_[part][expert][row];
      const auto [product, bound] = dot_reference(weights.decoded[row], in, variances, 0);
      out[row] = {scale * product + bias, std::abs(scale) * bound + 4 * f32_step * std::abs(bias)};
    }
    return out;
  }

  std::vector<Expected> row_reference(uint64_t row) const {
    const std::span token(in_[row / shape_.choices], in_.columns);
    const double root = std::sqrt(mean_square(token) + expert_epsilon);
    std::vector<double> x(token.begin(), token.end());
    for (size_t i = 0; i < factor_.columns; ++i) x[i] *= factor_[0][i] / root;
    const std::vector<Expected> gate = project(0, choices_[row], x, {});
    const std::vector<Expected> up = project(1, choices_[row], x, {});
    std::vector<double> inner(gate.size());
    std::vector<double> variances(gate.size());
    for (size_t i = 0; i < inner.size(); ++i) {
      inner[i] = curve_reference(shape_.curve, gate[i].value, up[i].value, shape_.limit);
      const double rounding = sigmoid_steps * f32_step * std::abs(gate[i].value * up[i].value);
      variances[i] =
          square((curve_bound(shape_.curve, gate[i], up[i], shape_.limit) + rounding) / deviations);
    }
    return project(2, choices_[row], inner, variances);
  }

  Rig& rig_;
  ExpertShape shape_;
  spw::Operation operation_;
  // Experts take turns at these, so that a large table costs little. Their biases are their own.
  std::vector<std::array<Weights, 3>> networks_;
  std::vector<std::array<uint64_t, 3>> addresses_;
  std::array<Matrix, 3> biases_;
  std::array<Matrix, 3> scales_;  // empty where there are none
  Matrix in_;
  float x_size_ = 0;  // which gives the gates their deviation
  Matrix factor_;
  std::vector<int32_t> choices_;
};

inline constexpr std::array<int32_t, 3> all_of_type(int32_t type) { return {type, type, type}; }

inline void try_experts(KernelSet& kernels, const ExpertShape& shape) {
  Rig rig(kernels);
  const Experts experts(rig, shape);
  rig.run({experts.operation()});
  experts.verify();
}

// Goes through the curves, the biases and the layouts.
inline ExpertShape varied(ExpertShape shape, int turn) {
  shape.curve = turn % 3;
  shape.biases = turn * 3 % 8;
  shape.layout = turn % 4 == 2 ? Layout::awkward : Layout::dense;
  return shape;
}

inline void experts_take_format(KernelSet& kernels, int32_t type) {
  const uint64_t block = spw::format_info(type).block_weights;
  const uint64_t odd = block == 1 ? 172 : block < 256 ? block * 7 : 512;
  const uint64_t least = block == 1 ? 7 : block;
  const uint64_t shapes[][3] = {
      // tokens, hidden, inner
      {1, odd, least},
      {3, least, odd},
      {19, block == 256 ? 256 : odd, block == 256 ? 256 : std::max<uint64_t>(96, 3 * block)},
      {33, least, least}};
  int turn = type;
  for (const auto& [tokens, hidden, inner] : shapes) {
    try_experts(kernels, varied({tokens, hidden, inner, all_of_type(type), 3}, ++turn));
  }
}

// One recorded run meets several tables, none of which changes a bit of the rows that it writes.
inline void try_partial_tables(KernelSet& kernels, const ExpertShape& shape) {
  Rig rig(kernels);
  Experts experts(rig, shape);
  const spw_operand& out = experts.operation().operands[SPW_EXPERTS_OUT];
  const Rig::Run run = rig.prepare({experts.operation()}, fresh_replay_key());
  const Rig::Run roomy = rig.prepare({experts.operation()}, 0, 1 << 20);
  Random random(shape.tokens);
  for (const uint64_t one_in : {2, 3, 0, 7}) {
    experts.fill(one_in);
    experts.offer(std::vector<bool>(shape.experts, true));
    rig.submit(roomy);
    const Matrix whole = experts.verify(11);
    std::vector<bool> present(shape.experts);
    for (size_t i = 0; i < present.size(); ++i) present[i] = one_in != 0 && i % one_in == 1;
    experts.offer(present);
    Matrix expected = rig.draw(random, out);
    rig.submit(run);
    for (uint64_t row = 0; row < out.rows; ++row) {
      if (present[experts.expert_of(row)]) std::copy_n(whole[row], out.columns, expected[row]);
    }
    expect_same_bits(fmt::format("with one expert in {} present, {}", one_in, experts.describe()),
                     rig.read(out), expected);
  }
}

inline void add_expert_cases(KernelSuite& suite) {
  suite.add("ExpertsMixFormats", [](KernelSet& kernels) {
    constexpr std::array<int32_t, 3> mixes[] = {{SPW_TYPE_Q4_K, SPW_TYPE_Q4_K, SPW_TYPE_Q6_K},
                                                {SPW_TYPE_Q6_K, SPW_TYPE_Q8_0, SPW_TYPE_Q4_K},
                                                {SPW_TYPE_F16, SPW_TYPE_Q5_K, SPW_TYPE_F32},
                                                {SPW_TYPE_Q4_0, SPW_TYPE_F32, SPW_TYPE_Q2_K},
                                                {SPW_TYPE_Q3_K, SPW_TYPE_BF16, SPW_TYPE_F16}};
    int turn = 0;
    for (const auto& types : mixes) {
      for (const uint64_t tokens : {1, 17}) {
        try_experts(kernels, varied({tokens, 256, 256, types, 3}, ++turn));
      }
    }
    // The rows of down need not be whole blocks of the other two.
    for (const uint64_t tokens : {2, 21}) {
      try_experts(kernels, {tokens, 256, 96, {SPW_TYPE_Q4_K, SPW_TYPE_Q4_K, SPW_TYPE_Q5_0}});
      try_experts(kernels, {tokens, 64, 37, {SPW_TYPE_Q8_0, SPW_TYPE_Q4_1, SPW_TYPE_F16}});
      try_experts(kernels, {tokens, 45, 64, {SPW_TYPE_BF16, SPW_TYPE_F16, SPW_TYPE_Q8_0}});
    }
  });

  suite.add("ExpertsTakeEveryCurveAndBias", [](KernelSet& kernels) {
    for (const int32_t type : {SPW_TYPE_F32, SPW_TYPE_BF16, SPW_TYPE_Q8_0}) {
      for (const uint64_t tokens : {1, 23}) {
        for (int turn = 0; turn < 9; ++turn) {
          try_experts(kernels, varied({tokens, 64, 32, all_of_type(type), 3}, turn));
        }
      }
    }
  });

  suite.add("ExpertsTakeAScaleForEachMatrix", [](KernelSet& kernels) {
    int turn = 0;
    for (const uint64_t tokens : {1, 23}) {
      for (const unsigned scales : {1, 2, 4, 7}) {
        ExpertShape shape = varied({tokens, 64, 32, all_of_type(SPW_TYPE_Q8_0), 7}, ++turn);
        shape.scales = scales;
        try_experts(kernels, shape);
      }
    }
  });
  suite.cases.back().optional = true;

  suite.add("ExpertsTakeAwkwardShapes", [](KernelSet& kernels) {
    constexpr uint64_t shapes[][5] = {
        // tokens, hidden, inner, experts, choices
        {1, 2880, 96, 4, 4},    {1, 96, 2880, 128, 8}, {2, 8224, 32, 2, 1},  {2, 32, 14336, 1, 1},
        {12, 2880, 32, 2, 2},   {12, 32, 2880, 3, 2},  {4, 64, 32, 16, 16},  {8, 64, 96, 128, 8},
        {70, 32, 32, 1024, 16}, {129, 160, 96, 1, 1},  {517, 96, 160, 9, 3}, {300, 64, 32, 130, 6}};
    int turn = 0;
    for (const auto& [tokens, hidden, inner, experts, choices] : shapes) {
      const int32_t type = ++turn % 2 == 0 ? SPW_TYPE_Q8_0 : SPW_TYPE_Q4_0;
      try_experts(kernels,
                  varied({tokens, hidden, inner, all_of_type(type), experts, choices}, turn));
    }
  });

  // Far outside the range of F16, both before the curve and after it.
  suite.add("ExpertsTakeHugeAndTinyActivations", [](KernelSet& kernels) {
    for (const int32_t type : {SPW_TYPE_F16, SPW_TYPE_Q8_0, SPW_TYPE_Q4_K}) {
      for (const float gain : {1e7F, 1e-5F}) {
        for (const uint64_t tokens : {2, 12}) {
          const int32_t curve = tokens == 2 ? SPW_CURVE_GELU : SPW_CURVE_SILU;
          try_experts(kernels, {tokens, 256, 256, all_of_type(type), 2, 1, curve, 0, {}, gain});
        }
      }
    }
  });

  suite.add("ExpertsThatAreAbsentChangeNothing", [](KernelSet& kernels) {
    int turn = 0;
    for (const uint64_t tokens : {1, 5, 40, 260}) {
      try_partial_tables(kernels,
                         varied({tokens, 96, 160, all_of_type(SPW_TYPE_Q8_0), 12, 4}, ++turn));
      try_partial_tables(kernels,
                         varied({tokens, 20, 9, all_of_type(SPW_TYPE_F32), 12, 4}, ++turn));
    }
    for (const uint64_t tokens : {2, 30}) {
      try_partial_tables(kernels,
                         {tokens, 256, 256, {SPW_TYPE_Q4_K, SPW_TYPE_Q4_K, SPW_TYPE_Q6_K}, 9, 3});
    }
  });

  // Layers that reuse every buffer, each reading what the one before wrote.
  suite.add("ExpertLayersSeeEarlierOnes", [](KernelSet& kernels) {
    for (const uint64_t tokens : {1, 50}) {
      Rig rig(kernels);
      Experts experts(rig, {tokens, 160, 96, all_of_type(SPW_TYPE_Q8_0), 8, 3});
      const std::vector<spw_operand>& operands = experts.operation().operands;
      const spw_operand& stream = operands[SPW_EXPERTS_IN];
      spw_operand scores = stream;
      scores.columns = 8;
      const spw_operand weights = rig.matrix(tokens, 3);
      std::vector<spw::Operation> chain;
      for (int layer = 0; layer < 3; ++layer) {
        chain.push_back({SPW_ROUTE,
                         {weights, operands[SPW_EXPERTS_CHOICES], scores},
                         {{"normalize", 1}, {"scale", 1}}});
        chain.push_back(experts.operation());
        chain.push_back(
            {SPW_MIX, {stream, operands[SPW_EXPERTS_OUT], weights}, {{"accumulate", 1}}});
      }
      experts.fill(1);
      for (const spw::Operation& operation : chain) rig.run({operation});
      const Matrix one_by_one = rig.read(stream);
      const Rig::Run run = rig.prepare(chain, fresh_replay_key());
      for (int turn = 0; turn < 3; ++turn) {
        experts.fill(1);
        rig.submit(run);
        expect_same_bits("three layers in one run, each " + experts.describe(), rig.read(stream),
                         one_by_one);
      }
    }
  });

  suite.add_for_each_format("ExpertsTake", experts_take_format);
}

inline void try_experts_with(KernelSet& kernels, double limit, bool normalised) {
  int turn = 0;
  for (const int32_t type : {SPW_TYPE_F32, SPW_TYPE_BF16, SPW_TYPE_Q8_0, SPW_TYPE_Q4_K}) {
    for (const uint64_t tokens : {1, 4, 23, 70}) {
      const uint64_t least = type == SPW_TYPE_Q4_K ? 256 : 32;
      ExpertShape shape = varied({tokens, 256, least, all_of_type(type), 3}, ++turn);
      shape.limit = limit;
      shape.normalised = normalised;
      try_experts(kernels, shape);
    }
  }
}

inline void add_limited_expert_cases(KernelSuite& suite) {
  suite.add("ExpertsKeepWithinALimit",
            [](KernelSet& kernels) { try_experts_with(kernels, 3, true); });
  suite.add("ExpertsTakeTheirInputAsItIsWithoutAFactor", [](KernelSet& kernels) {
    for (const double limit : {0, 5}) try_experts_with(kernels, limit, false);
    // No norm brings these into the range of F16.
    for (const float gain : {1e7F, 1e-5F}) {
      for (const uint64_t tokens : {2, 40}) {
        try_experts(kernels, {tokens,
                              256,
                              64,
                              all_of_type(SPW_TYPE_Q8_0),
                              2,
                              1,
                              SPW_CURVE_SILU,
                              0,
                              {},
                              gain,
                              0,
                              false});
      }
    }
  });
}

}  // namespace spillway::conformance
