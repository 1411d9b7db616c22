#include "conformance/kernels_experts.hpp"

#include <algorithm>
#include <cmath>

#include "base/error.hpp"
#include "conformance/kernels_projection.hpp"
#include "spillway/formats.hpp"

namespace spillway::conformance {
namespace {

constexpr uint64_t most_networks = 5;
constexpr double expert_epsilon = 0.25;  // large, so that leaving it out shows

double mean_square(std::span<const float> values) {
  double sum = 0;
  for (const float value : values) sum += square(value);
  return sum / static_cast<double>(values.size());
}

// How far the curve moves when the gate and the factor go to the ends of their bounds.
double curve_bound(int32_t curve, Expected gate, Expected up) {
  const double middle = curve_reference(curve, gate.value, up.value);
  double furthest = 0;
  for (const double g : {gate.value - gate.bound, gate.value + gate.bound}) {
    for (const double u : {up.value - up.bound, up.value + up.bound}) {
      furthest = std::max(furthest, std::abs(curve_reference(curve, g, u) - middle));
    }
  }
  return furthest;
}

}  // namespace

Experts::Experts(Rig& rig, const ExpertShape& shape) : rig_(rig), shape_(shape) {
  const uint64_t tokens = shape.tokens;
  operation_ = {SPW_EXPERTS,
                {rig.matrix(tokens * shape.choices, shape.hidden, shape.layout),
                 rig.matrix(tokens, shape.hidden, shape.layout),
                 rig.matrix(1, shape.hidden, shape.layout),
                 spw::integers(rig.matrix(tokens, shape.choices).data, tokens, shape.choices),
                 {rig.allocate(shape.experts * 24, 8), shape.experts, 3, 24, SPW_TYPE_ADDRESS}},
                {{"epsilon", expert_epsilon}, {"curve", static_cast<double>(shape.curve)}}};
  std::vector<spw_operand>& operands = operation_.operands;
  operands.resize(SPW_EXPERTS_DOWN_BIAS + 1, spw::absent);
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
    if (!biased) continue;
    operands[SPW_EXPERTS_GATE_BIAS + part] = rig.matrix(shape.experts, rows, shape.layout);
    rig.write(operands[SPW_EXPERTS_GATE_BIAS + part], biases_[part]);
  }
  const double spread =
      std::sqrt(static_cast<double>(shape.hidden) * mean_square(networks_[0][0].decoded.values));
  factor_ = random_matrix(random, 1, shape.hidden, static_cast<float>(shape.gain / spread));
  rig.write(operands[SPW_EXPERTS_FACTOR], factor_);
  offer(std::vector<bool>(shape.experts, true));
  fill(random.bits());
}

void Experts::fill(uint64_t seed) {
  Random random(seed);
  in_ = random_matrix(random, shape_.tokens, shape_.hidden);
  choices_.clear();
  for (uint64_t token = 0; token < shape_.tokens; ++token) {
    constexpr float sizes[] = {1, 1e6F, 1, 0, 1, 1e-6F, 1};
    for (float& value : std::span(in_[token], in_.columns)) value *= sizes[token % 7];
    // Experts near the end of the table get many tokens, and those near its start few or none.
    const auto first = std::ssize(choices_);
    while (choices_.size() < (token + 1) * shape_.choices) {
      const auto expert =
          static_cast<int32_t>(shape_.experts - 1 - random.below(1 + random.below(shape_.experts)));
      if (std::count(choices_.begin() + first, choices_.end(), expert) == 0) {
        choices_.push_back(expert);
      }
    }
  }
  rig_.write(operation_.operands[SPW_EXPERTS_IN], in_);
  rig_.write(operation_.operands[SPW_EXPERTS_CHOICES].data, choices_);
}

void Experts::offer(const std::vector<bool>& at_hand) {
  std::vector<std::array<uint64_t, 3>> table(shape_.experts);
  for (size_t expert = 0; expert < table.size(); ++expert) {
    if (at_hand[expert]) table[expert] = addresses_[expert % addresses_.size()];
  }
  rig_.write(operation_.operands[SPW_EXPERTS_TABLE].data, table);
}

std::vector<Expected> Experts::project(size_t part, int32_t expert, const std::vector<double>& in,
                                       const std::vector<double>& in_variances) const {
  const Weights& weights = networks_[expert % networks_.size()][part];
  std::vector<double> variances = product_variances(in, weights.type, false);
  for (size_t i = 0; i < in_variances.size(); ++i) variances[i] += in_variances[i];
  std::vector<Expected> out(weights.decoded.rows);
  for (size_t row = 0; row < out.size(); ++row) {
    const double bias = biases_[part][expert][row];
    out[row] = dot_reference(weights.decoded[row], in, variances, bias);
    out[row].bound += 4 * f32_step * std::abs(bias);
  }
  return out;
}

std::vector<Expected> Experts::row_reference(uint64_t row) const {
  const std::span token(in_[row / shape_.choices], in_.columns);
  const double root = std::sqrt(mean_square(token) + expert_epsilon);
  std::vector<double> x(token.size());
  for (size_t i = 0; i < x.size(); ++i) x[i] = token[i] / root * factor_[0][i];
  const std::vector<Expected> gate = project(0, choices_[row], x, {});
  const std::vector<Expected> up = project(1, choices_[row], x, {});
  std::vector<double> inner(gate.size());
  std::vector<double> variances(gate.size());
  for (size_t i = 0; i < inner.size(); ++i) {
    inner[i] = curve_reference(shape_.curve, gate[i].value, up[i].value);
    // A sigmoid is right to a few steps of 1, however small it is.
    const double rounding = 8 * f32_step * std::abs(gate[i].value * up[i].value);
    variances[i] = square((curve_bound(shape_.curve, gate[i], up[i]) + rounding) / deviations);
  }
  return project(2, choices_[row], inner, variances);
}

Matrix Experts::verify(uint64_t step) const {
  Matrix got = rig_.read(operation_.operands[SPW_EXPERTS_OUT]);
  Table<Expected> expected(got.rows, got.columns);
  std::ranges::fill(expected.values, Expected{0, INFINITY});
  for (uint64_t row = 0; row < got.rows; row += step) {
    std::ranges::copy(row_reference(row), expected[row]);
  }
  expect_close(describe(), got, expected);
  rig_.expect_margins_untouched(describe());
  return got;
}

std::string Experts::describe() const {
  const auto name = [&](size_t part) {
    return fmt::format("{}{}", spw::format_info(shape_.types[part]).name,
                       (shape_.biases >> part & 1) != 0 ? " with bias" : "");
  };
  return fmt::format(
      "{} tokens ({}) through {} of {} experts [{}, {}] of {}, {} and {}, with curve {} and gain "
      "{}",
      shape_.tokens, shape_.layout == Layout::dense ? "dense" : "unaligned, strided",
      shape_.choices, shape_.experts, shape_.inner, shape_.hidden, name(0), name(1), name(2),
      shape_.curve, shape_.gain);
}

}  // namespace spillway::conformance
