#include "conformance/kernels_projection.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/error.hpp"
#include "spillway/formats.hpp"
#include "spillway/weight_types.hpp"

namespace spillway::conformance {
namespace {

constexpr double packing_epsilon = 0.25;  // large, so that leaving it out shows

Matrix random_activations(Random& random, const ProjectionShape& shape) {
  Matrix in = random_matrix(random, shape.tokens, shape.columns);
  for (uint64_t token = 0; token < in.rows; ++token) {
    for (uint64_t column = 0; column < in.columns; ++column) {
      float& value = in[token][column];
      if (shape.activations == Activations::whole) {
        const bool peak = column % 16 == (token + column / 16) % 8;
        const float whole = peak ? std::copysign(127.0F, value) : std::round(value * 42);
        value = std::ldexp(whole, -static_cast<int>(token % 5));
      } else if (shape.activations == Activations::extreme) {
        constexpr float sizes[] = {1e6F, 0, 1e-6F, 1};
        value *= column / 256 == 1 ? 0 : sizes[token % 4];
      } else if (column % 1021 == 77) {
        value *= 8;  // real activations have a few loud channels
      }
    }
  }
  return in;
}

}  // namespace

double curve_reference(int32_t curve, double gate, double factor) {
  if (curve == SPW_CURVE_SILU) return gate / (1 + std::exp(-gate)) * factor;
  if (curve == SPW_CURVE_GELU) {
    const double cubic = gate + 0.044715 * gate * gate * gate;
    return gate / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * cubic)) * factor;
  }
  const double held = std::min(gate, 7.0);
  return held / (1 + std::exp(-1.702 * held)) * (std::clamp(factor, -7.0, 7.0) + 1);
}

std::vector<double> product_variances(std::span<const double> in, int32_t type, bool exact) {
  std::vector<double> variances(in.size());
  if (type == SPW_TYPE_F32) return variances;
  const bool may_use_int8 = !exact && spw::format_info(type).block_weights > 1;
  for (size_t start = 0; start < in.size(); start += 256) {
    const size_t end = std::min(start + 256, in.size());
    double peak = 0;
    for (size_t i = start; i < end; ++i) peak = std::max(peak, std::abs(in[i]));
    for (size_t i = start; i < end; ++i) {
      variances[i] = (exact ? 1 : 2) * rounding_variance(in[i] * bf16_step) +
                     (may_use_int8 ? rounding_variance(peak / 127) : 0);
    }
  }
  return variances;
}

Expected dot_reference(const float* weights, std::span<const double> in,
                       const std::vector<double>& variances, double addend) {
  double sum = 0;
  double variance = 0;
  double weight_squares = 0;
  double in_squares = 0;
  for (size_t i = 0; i < in.size(); ++i) {
    sum += weights[i] * in[i];
    variance += square(weights[i]) * variances[i];
    weight_squares += square(weights[i]);
    in_squares += square(in[i]);
  }
  const double norms = std::sqrt(weight_squares * in_squares);
  return {sum + addend, deviations * std::sqrt(variance) + 32 * f32_step * norms};
}

Projection::Projection(Rig& rig, ProjectionShape shape) : rig_(rig), shape_(std::move(shape)) {
  const uint64_t tokens = shape_.tokens;
  const uint64_t columns = shape_.columns;
  uint64_t types = shape_.other_types;
  uint64_t width = 0;
  for (const TileShape& tile : shape_.tiles) {
    types |= uint64_t{1} << tile.type;
    width += tile.rows;
  }
  const spw_operand packed = rig.packed(tokens, columns, types);
  spw::Operation pack{shape_.packer, {packed, rig.matrix(tokens, columns, shape_.layout)}, {}};
  if (std::string_view(pack.name) == SPW_RMS_NORM) {
    pack.operands.push_back(rig.matrix(1, columns, shape_.layout));
    pack.attributes.push_back({"epsilon", packing_epsilon});
  } else if (std::string_view(pack.name) == SPW_GLU) {
    pack.operands.push_back(rig.matrix(tokens, columns, shape_.layout));
    pack.attributes.push_back({"curve", static_cast<double>(shape_.curve)});
  }
  operations_.push_back(spw::with_weight_types(pack, types));

  out_ = rig.matrix(tokens, width, shape_.layout);
  spw_operand view = out_;
  for (const TileShape& tile : shape_.tiles) {
    view.columns = tile.rows;
    const spw::Operation project{
        SPW_PROJECT,
        {view, packed, rig.weights(tile.type, tile.rows, columns),
         tile.bias ? rig.matrix(1, tile.rows, shape_.layout) : spw::absent},
        {{"accumulate", tile.accumulate ? 1.0 : 0.0}}};
    operations_.push_back(spw::with_weight_types(project, types));
    view.data = static_cast<float*>(view.data) + tile.rows;
  }
}

void Projection::fill(uint64_t seed) {
  Random random(seed);
  const spw_operation pack = operations_[0].view();
  in_ = random_activations(random, shape_);
  const float size = shape_.curve == SPW_CURVE_CLAMPED ? 5 : 1;  // to reach its limits
  for (float& value : in_.values) value *= size;
  rig_.write(spw::operand(pack, SPW_PACK_IN), in_);
  if (const spw_operand& factor = spw::operand(pack, SPW_PACK_FACTOR); factor.rows > 0) {
    factor_ = random_matrix(random, factor.rows, factor.columns, size);
    rig_.write(factor, factor_);
  }
  tiles_.clear();
  out_before_ = random_matrix(random, out_.rows, out_.columns);
  uint64_t first = 0;
  for (const TileShape& shape : shape_.tiles) {
    const std::vector<spw_operand>& operands = operations_[1 + tiles_.size()].operands;
    tiles_.push_back({random_weights(random, shape.type, shape.rows, shape_.columns),
                      random_matrix(random, 1, shape.rows, shape.bias ? 1 : 0)});
    rig_.write(operands[SPW_PROJECT_WEIGHTS].data, tiles_.back().weights.bytes);
    if (shape.bias) rig_.write(operands[SPW_PROJECT_BIAS], tiles_.back().bias);
    for (uint64_t token = 0; token < out_.rows && !shape.accumulate; ++token) {
      std::fill_n(out_before_[token] + first, shape.rows, std::nanf(""));
    }
    first += shape.rows;
  }
  rig_.write(out_, out_before_);
}

Table<double> Projection::packed_reference() const {
  const std::string_view packer = shape_.packer;
  Table<double> packed(in_.rows, in_.columns);
  for (uint64_t token = 0; token < in_.rows; ++token) {
    double squares = 0;
    for (uint64_t i = 0; i < in_.columns; ++i) squares += square(in_[token][i]);
    const double root = std::sqrt(squares / static_cast<double>(in_.columns) + packing_epsilon);
    for (uint64_t i = 0; i < in_.columns; ++i) {
      double value = in_[token][i];
      if (packer == SPW_RMS_NORM) value = value / root * factor_[0][i];
      if (packer == SPW_GLU) value = curve_reference(shape_.curve, value, factor_[token][i]);
      packed[token][i] = value;
    }
  }
  return packed;
}

Matrix Projection::verify() const {
  const Table<double> packed = packed_reference();
  const bool exact = shape_.activations == Activations::whole;
  Table<Expected> expected(out_.rows, out_.columns);
  for (uint64_t token = 0; token < out_.rows; ++token) {
    const std::span in(packed[token], packed.columns);
    uint64_t column = 0;
    for (size_t index = 0; index < tiles_.size(); ++index) {
      const auto& [weights, bias] = tiles_[index];
      const std::vector<double> variances = product_variances(in, weights.type, exact);
      for (uint64_t row = 0; row < weights.decoded.rows; ++row, ++column) {
        const double before = shape_.tiles[index].accumulate ? out_before_[token][column] : 0;
        Expected& entry = expected[token][column];
        entry = dot_reference(weights.decoded[row], in, variances, before + bias[0][row]);
        entry.bound += 4 * f32_step * (std::abs(before) + std::abs(bias[0][row]));
      }
    }
  }
  Matrix got = rig_.read(out_);
  expect_close(describe(), got, expected);
  rig_.expect_margins_untouched(describe());
  return got;
}

std::string Projection::describe() const {
  constexpr std::string_view kinds[] = {"bell", "whole", "extreme"};
  std::string text =
      fmt::format("{} of {} {} activations [{}, {}], projected with", shape_.packer,
                  shape_.layout == Layout::dense ? "dense" : "unaligned, strided",
                  kinds[static_cast<int>(shape_.activations)], shape_.tokens, shape_.columns);
  if (shape_.curve != SPW_CURVE_SILU) text.insert(0, fmt::format("curve {} in ", shape_.curve));
  for (const TileShape& tile : shape_.tiles) {
    text += fmt::format(" ({} rows of {}{}{})", tile.rows, spw::format_info(tile.type).name,
                        tile.bias ? ", bias" : "", tile.accumulate ? ", accumulate" : "");
  }
  return text;
}

}  // namespace spillway::conformance
