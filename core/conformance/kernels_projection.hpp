// pack, rms_norm, glu and project: one packing operation and the projections that read it, on the
// device and in the reference. What the first three write is opaque, so projections read it.
#pragma once

#include <algorithm>
#include <cmath>
#include <numbers>
#include <string>
#include <vector>

#include "conformance/kernels_suite.hpp"
#include "spillway/weight_types.hpp"

namespace spillway::conformance {

enum class Activations {
  bell,
  // Whole numbers that int8 and bf16 both hold exactly, so that the bound is at its tightest.
  whole,
  // Values near 1e6, a token of zeros, a block of zeros, and tokens of very different sizes.
  extreme
};

struct TileShape {
  int32_t type = SPW_TYPE_F32;
  uint64_t rows = 0;
  bool bias = false;
  bool accumulate = false;
  double scale = 1;
};

struct ProjectionShape {
  uint64_t tokens = 0;
  uint64_t columns = 0;
  std::vector<TileShape> tiles;  // side by side in one output
  const char* packer = SPW_PACK;
  Activations activations = Activations::bell;
  Layout layout = Layout::dense;
  int32_t curve = SPW_CURVE_SILU;
  uint64_t other_types = 0;  // a mask of types that the input is also packed for
  double limit = 0;
  bool glu_factor = true;
};

inline constexpr double packing_epsilon = 0.25;  // large, so that leaving it out shows

inline void scale_values(Matrix& matrix, double scale) {
  for (float& value : matrix.values) value *= static_cast<float>(scale);
}

inline Matrix random_activations(Random& random, const ProjectionShape& shape) {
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

inline double curve_reference(int32_t curve, double gate, double factor, double limit = 0) {
  if (limit != 0) {
    gate = std::min(gate, limit);
    factor = std::clamp(factor, -limit, limit);
  }
  if (curve == SPW_CURVE_SILU) return gate / (1 + std::exp(-gate)) * factor;
  if (curve == SPW_CURVE_GELU) {
    const double cubic = gate + 0.044715 * gate * gate * gate;
    return gate / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * cubic)) * factor;
  }
  const double held = std::min(gate, 7.0);
  return held / (1 + std::exp(-1.702 * held)) * (std::clamp(factor, -7.0, 7.0) + 1);
}

// For each activation, the variance of a product with it, divided by the weight's square.
inline std::vector<double> product_variances(std::span<const double> in, int32_t type, bool exact) {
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

inline Expected dot_reference(const float* weights, std::span<const double> in,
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

class Projection {
 public:
  Projection(Rig& rig, ProjectionShape shape) : rig_(rig), shape_(std::move(shape)) {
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
      if (shape_.glu_factor) pack.operands.push_back(rig.matrix(tokens, columns, shape_.layout));
      add_unless_zero(pack, "limit", shape_.limit);
      pack.attributes.push_back({"curve", static_cast<double>(shape_.curve)});
    }
    operations_.push_back(spw::with_weight_types(pack, types));

    out_ = rig.matrix(tokens, width, shape_.layout);
    spw_operand view = out_;
    for (const TileShape& tile : shape_.tiles) {
      view.columns = tile.rows;
      spw::Operation project{SPW_PROJECT,
                             {view, packed, rig.weights(tile.type, tile.rows, columns),
                              tile.bias ? rig.matrix(1, tile.rows, shape_.layout) : spw::absent},
                             {{"accumulate", tile.accumulate ? 1.0 : 0.0}}};
      if (tile.scale != 1) project.attributes.push_back({"scale", tile.scale});
      operations_.push_back(spw::with_weight_types(project, types));
      view.data = static_cast<float*>(view.data) + tile.rows;
    }
  }

  const std::vector<spw::Operation>& operations() const { return operations_; }
  // New contents at the same addresses, drawn from `seed`.
  void fill(uint64_t seed) {
    Random random(seed);
    const spw_operation pack = operations_[0].view();
    in_ = random_activations(random, shape_);
    const float size = shape_.curve == SPW_CURVE_CLAMPED ? 5 : 1;  // to reach its limits
    for (float& value : in_.values) value *= size;
    rig_.write(spw::operand(pack, SPW_PACK_IN), in_);
    if (const spw_operand& factor = spw::operand(pack, SPW_PACK_FACTOR); factor.rows > 0) {
      factor_ = rig_.draw(random, factor, size);
    }
    tiles_.clear();
    out_before_ = random_matrix(random, out_.rows, out_.columns);
    uint64_t first = 0;
    for (const TileShape& shape : shape_.tiles) {
      const std::vector<spw_operand>& operands = operations_[1 + tiles_.size()].operands;
      tiles_.push_back({random_weights(random, shape.type, shape.rows, shape_.columns),
                        random_matrix(random, 1, shape.rows, shape.bias ? 1 : 0)});
      rig_.write(operands[SPW_PROJECT_WEIGHTS].data, tiles_.back().weights.bytes);
      scale_values(tiles_.back().weights.decoded, shape.scale);
      if (shape.bias) rig_.write(operands[SPW_PROJECT_BIAS], tiles_.back().bias);
      for (uint64_t token = 0; token < out_.rows && !shape.accumulate; ++token) {
        std::fill_n(out_before_[token] + first, shape.rows, std::nanf(""));
      }
      first += shape.rows;
    }
    rig_.write(out_, out_before_);
  }

  // Holds the output against the reference, and returns it.
  Matrix verify() const {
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
    return rig_.verify(describe(), out_, expected);
  }

  std::string describe() const {
    constexpr std::string_view kinds[] = {"bell", "whole", "extreme"};
    std::string text = fmt::format(
        "{} of {} {} activations [{}, {}], projected with", shape_.packer, name_of(shape_.layout),
        kinds[static_cast<int>(shape_.activations)], shape_.tokens, shape_.columns);
    if (shape_.curve != SPW_CURVE_SILU) text.insert(0, fmt::format("curve {} in ", shape_.curve));
    if (shape_.limit != 0) text.insert(0, fmt::format("limit {} in ", shape_.limit));
    if (!shape_.glu_factor) text.insert(0, "no factor in ");
    for (const TileShape& tile : shape_.tiles) {
      text += fmt::format(" ({} rows of {}{}{})", tile.rows, spw::format_info(tile.type).name,
                          tile.bias ? ", bias" : "", tile.accumulate ? ", accumulate" : "");
    }
    return text;
  }

 private:
  struct Tile {
    Weights weights;
    Matrix bias;
  };

  Table<double> packed_reference() const {
    const std::string_view packer = shape_.packer;
    Table<double> packed(in_.rows, in_.columns);
    for (uint64_t token = 0; token < in_.rows; ++token) {
      const double root = std::sqrt(mean_square({in_[token], in_.columns}) + packing_epsilon);
      for (uint64_t i = 0; i < in_.columns; ++i) {
        double value = in_[token][i];
        if (packer == SPW_RMS_NORM) value = value / root * factor_[0][i];
        if (packer == SPW_GLU) {
          value = curve_reference(shape_.curve, value, shape_.glu_factor ? factor_[token][i] : 1,
                                  shape_.limit);
        }
        packed[token][i] = value;
      }
    }
    return packed;
  }

  Rig& rig_;
  ProjectionShape shape_;
  std::vector<spw::Operation> operations_;
  spw_operand out_{};
  Matrix in_;
  Matrix factor_;
  Matrix out_before_;
  std::vector<Tile> tiles_;
};

inline void try_projection(KernelSet& kernels, const ProjectionShape& shape) {
  Rig rig(kernels);
  Projection projection(rig, shape);
  projection.fill(shape.tokens * shape.columns);
  rig.run(projection.operations());
  projection.verify();
}

inline void projects_format(KernelSet& kernels, int32_t type) {
  const uint64_t block = spw::format_info(type).block_weights;
  const uint64_t odd = block == 1 ? 172 : block < 256 ? block * 11 : 256 * 3;
  const uint64_t least = block == 1 ? 7 : block;
  const uint64_t shapes[][3] = {// tokens, rows, columns
                                {1, 1, least}, {1, 1000, odd}, {1, 37, 8192}, {1, 5, 28672},
                                {2, 67, odd},  {3, 2, least},  {4, 9, 2048},  {7, 31, odd},
                                {8, 16, 4096}, {9, 130, odd},  {33, 3, 8192}, {130, 41, odd}};
  int turn = 0;
  for (const auto& [tokens, rows, columns] : shapes) {
    for (const Activations activations : {Activations::whole, Activations::bell}) {
      ++turn;
      try_projection(kernels, {tokens,
                               columns,
                               {{type, rows, turn % 3 == 0, turn % 5 < 2}},
                               SPW_PACK,
                               activations,
                               turn / 2 % 2 == 0 ? Layout::dense : Layout::awkward});
    }
  }
}

inline void packs_with(KernelSet& kernels, const char* packer, int32_t curve = SPW_CURVE_SILU,
                       double limit = 0, bool glu_factor = true) {
  for (const uint64_t tokens : {1, 2, 9, 33}) {
    const Layout layout = tokens % 2 == 0 ? Layout::awkward : Layout::dense;
    for (const ProjectionShape& shape : std::vector<ProjectionShape>{
             {tokens, 172, {{SPW_TYPE_F32, 19}}},
             {tokens, 32 * 5, {{SPW_TYPE_Q8_0, 19}, {SPW_TYPE_F16, 3}}},
             {tokens, 8192, {{SPW_TYPE_Q4_K, 9}}},
             {tokens, tokens < 9 ? 28672U : 768U, {{SPW_TYPE_Q6_K, 3}, {SPW_TYPE_F32, 2}}}}) {
      try_projection(
          kernels,
          {tokens, shape.columns, shape.tiles, packer, {}, layout, curve, 0, limit, glu_factor});
    }
  }
}

// Every format in a run, then tiles of one format, with each mix of bias and accumulation.
inline std::vector<TileShape> mixed_tiles(KernelSet& kernels) {
  std::vector<TileShape> tiles;
  for (const int32_t type : weight_types_of(kernels)) {
    const uint64_t i = tiles.size();
    tiles.push_back({type, 1 + i * 7 % 20, i % 2 == 0, i % 3 == 0});
  }
  for (uint64_t i = 0; i < 22; ++i) tiles.push_back({SPW_TYPE_Q4_K, 1 + i % 9, i > 18, i % 4 == 3});
  return tiles;
}

inline void add_projection_cases(KernelSuite& suite) {
  suite.add("PacksActivations", [](KernelSet& kernels) { packs_with(kernels, SPW_PACK); });
  suite.add("NormalisesActivations", [](KernelSet& kernels) { packs_with(kernels, SPW_RMS_NORM); });
  suite.add("GatesActivations", [](KernelSet& kernels) { packs_with(kernels, SPW_GLU); });
  suite.add("GatesWithGeluAndWithClamps", [](KernelSet& kernels) {
    for (const int32_t curve : {SPW_CURVE_GELU, SPW_CURVE_CLAMPED}) {
      packs_with(kernels, SPW_GLU, curve);
      try_projection(kernels,
                     {5, 768, mixed_tiles(kernels), SPW_GLU, Activations::extreme, {}, curve});
    }
  });

  suite.add("ProjectsNeighboursOfMixedFormats", [](KernelSet& kernels) {
    for (const uint64_t tokens : {1, 7, 33})
      try_projection(kernels, {tokens, 512, mixed_tiles(kernels)});
  });

  // A double that held the whole mask would round the low types away.
  suite.add("ProjectsWhatIsAlsoPackedForTypesFrom53", [](KernelSet& kernels) {
    for (const int high_type : {52, 53, 63}) {
      Rig rig(kernels);
      Projection projection(rig, {.tokens = 3,
                                  .columns = 256,
                                  .tiles = {{SPW_TYPE_F32, 8}, {SPW_TYPE_Q4_0, 8}},
                                  .other_types = uint64_t{1} << high_type});
      for (const spw::Operation& operation : projection.operations())
        kernels.check(operation.view());
      projection.fill(high_type);
      rig.run(projection.operations());
      projection.verify();
    }
  });
  suite.cases.back().optional = true;

  suite.add("ProjectsWithAScaleForEachTile", [](KernelSet& kernels) {
    constexpr double scales[] = {0x1p-13, 1, -2.5, 0, 3};
    std::vector<TileShape> tiles = mixed_tiles(kernels);
    for (size_t i = 0; i < tiles.size(); ++i) tiles[i].scale = scales[i % std::size(scales)];
    for (const uint64_t tokens : {1, 7, 33, 130}) try_projection(kernels, {tokens, 256, tiles});
  });
  suite.cases.back().optional = true;

  suite.add("ProjectsHugeTinyAndZeroActivations", [](KernelSet& kernels) {
    for (const char* packer : {SPW_PACK, SPW_RMS_NORM, SPW_GLU}) {
      for (const uint64_t tokens : {1, 4, 33}) {
        try_projection(kernels, {tokens, 768, mixed_tiles(kernels), packer, Activations::extreme});
      }
    }
  });

  suite.add("ProjectsLargeTiles", [](KernelSet& kernels) {
    try_projection(kernels, {1, 8192, {{SPW_TYPE_Q4_K, 515}, {SPW_TYPE_Q6_K, 64}}, SPW_RMS_NORM});
    try_projection(kernels, {257, 512, {{SPW_TYPE_Q4_K, 256, false, true}}, SPW_GLU});
  });

  suite.add("GroupingIntoRunsKeepsTheBits", [](KernelSet& kernels) {
    for (const char* packer : {SPW_PACK, SPW_RMS_NORM, SPW_GLU}) {
      for (const uint64_t tokens : {1, 5, 33}) {
        Matrix together;
        // Each has other addresses and another amount of scratch.
        for (const size_t run_length : {100, 1, 3}) {
          Rig rig(kernels);
          rig.allocate(run_length * 256);
          Projection projection(rig, {tokens, 768, mixed_tiles(kernels), packer});
          projection.fill(5);
          const std::vector<spw::Operation>& all = projection.operations();
          for (size_t first = 0; first < all.size(); first += run_length) {
            const size_t last = std::min(first + run_length, all.size());
            rig.submit(rig.prepare({all.begin() + first, all.begin() + last}, 0,
                                   run_length == 100 ? 1 << 20 : 0));
          }
          const Matrix got = projection.verify();
          if (together.rows == 0) together = got;
          expect_same_bits(fmt::format("in runs of {}, {}", run_length, projection.describe()), got,
                           together);
        }
      }
    }
  });

  // A residual stream: each step reads what the one before wrote, and reuses the packed buffer.
  suite.add("LaterOperationsSeeEarlierOnes", [](KernelSet& kernels) {
    for (const uint64_t tokens : {1, 9}) {
      Rig rig(kernels);
      Projection step(rig,
                      {tokens, 512, {{SPW_TYPE_Q4_K, 200}, {SPW_TYPE_Q6_K, 312}}, SPW_RMS_NORM});
      std::vector<spw::Operation> chain;
      const spw_operand stream = step.operations()[0].operands[SPW_PACK_IN];
      for (int layer = 0; layer < 3; ++layer) {
        chain.push_back(step.operations()[0]);
        auto* out = static_cast<float*>(stream.data);
        for (spw::Operation project : std::span(step.operations()).subspan(1)) {
          project.operands[SPW_PROJECT_OUT].data = out;
          project.attributes.back() = {"accumulate", 1};
          out += project.operands[SPW_PROJECT_OUT].columns;
          chain.push_back(project);
        }
      }
      step.fill(6);
      for (const spw::Operation& operation : chain) rig.run({operation});
      const Matrix one_by_one = rig.read(stream);
      step.fill(6);
      rig.run(chain);
      expect_same_bits("three residual steps in one run, each " + step.describe(), rig.read(stream),
                       one_by_one);
    }
  });

  suite.add("ReplayedProjectionsReadNewContents", [](KernelSet& kernels) {
    for (const uint64_t tokens : {1, 33}) {
      Rig rig(kernels);
      const std::vector<TileShape> tiles{{SPW_TYPE_Q4_K, 40, true},
                                         {SPW_TYPE_Q6_K, 9, false, true}};
      Projection first(rig, {tokens, 512, tiles, SPW_RMS_NORM});
      const Rig::Run first_run = rig.prepare(first.operations(), fresh_replay_key());
      Projection second(rig, {tokens, 256, tiles, SPW_GLU});
      const Rig::Run second_run = rig.prepare(second.operations(), fresh_replay_key());
      for (uint64_t turn = 0; turn < 4; ++turn) {
        first.fill(turn);
        second.fill(turn);
        rig.submit(first_run);
        rig.submit(second_run);
        first.verify();
        second.verify();
      }
    }
  });

  suite.add_for_each_format("Projects", projects_format);
}

inline void add_limited_glu_cases(KernelSuite& suite) {
  suite.add("GatesWithinALimit", [](KernelSet& kernels) {
    packs_with(kernels, SPW_GLU, SPW_CURVE_SILU, 1.5);
    packs_with(kernels, SPW_GLU, SPW_CURVE_GELU, 0.75);
    // Below the curve's own limit, and above it.
    for (const double limit : {3, 10}) packs_with(kernels, SPW_GLU, SPW_CURVE_CLAMPED, limit);
  });
  suite.add("GatesWithoutAFactor", [](KernelSet& kernels) {
    for (const int32_t curve : {SPW_CURVE_SILU, SPW_CURVE_GELU, SPW_CURVE_CLAMPED}) {
      packs_with(kernels, SPW_GLU, curve, 0, false);
    }
    packs_with(kernels, SPW_GLU, SPW_CURVE_SILU, 1.5, false);
  });
}

}  // namespace spillway::conformance
