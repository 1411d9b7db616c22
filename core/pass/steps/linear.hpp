// Projections that share an input, tile by tile.
#pragma once

#include "pass/operation_writer.hpp"
#include "spillway/weight_types.hpp"

namespace spillway {

inline StepNeeds needs_of(const Linear& linear, const Model& /*model*/, int32_t /*cache_type*/) {
  return {{.projections = &linear}, {}, {}, {}};
}

inline void emit(const Linear& linear, Emitter& out) { out.project(linear); }

// One tile of one projection.
struct TileUse {
  const Projection* projection = nullptr;
  TileId tile = 0;
  uint64_t first_row = 0;
  uint64_t rows = 0;
};

struct LinearOperations {
  const OperationWriter& w;
  const Linear& linear;
  bool is_output = &linear == &w.model.output;
  spw_operand packed{w.at(w.layout.packed), is_output ? w.shape.outputs : w.shape.tokens,
                     w.model.tensors[linear.projections[0].weights].columns, 0, SPW_TYPE_PACKED};
  uint64_t types = weight_types(w.model, linear);

  std::vector<TileUse> uses() const {
    std::vector<TileUse> all;
    for (const Projection& projection : linear.projections) {
      const Tiling::Cut& cut = w.footprint.tiling().cuts[projection.weights];
      const uint64_t rows = w.model.tensors[projection.weights].rows;
      for (uint32_t i = 0; i < cut.count; ++i) {
        all.push_back(
            {&projection, cut.first + i, i * cut.rows, std::min(cut.rows, rows - i * cut.rows)});
      }
    }
    return all;
  }

  // What `input` reads.
  std::vector<spw_operand> sources() const {
    const auto source = [&](Activation which) {
      return packed.rows < w.shape.tokens
                 ? spw::floats(w.at(w.layout.selected), packed.rows, packed.columns)
                 : w.activation(which, packed.columns);
    };
    if (const auto* norm = std::get_if<RmsNorm>(&linear.input)) return {source(norm->in)};
    if (const auto* gated = std::get_if<Glu>(&linear.input)) {
      spw_operand up = source(gated->up);
      up.data = offset_from(up.data, gated->up_column * sizeof(float));
      return {source(gated->gate), up};
    }
    return {source(std::get<Plain>(linear.input).in)};
  }

  spw::Operation input() const {
    spw::Operation operation{SPW_PACK, sources()};
    operation.operands.insert(operation.operands.begin(), packed);
    if (const auto* norm = std::get_if<RmsNorm>(&linear.input)) {
      operation.name = SPW_RMS_NORM;
      operation.operands.push_back(w.vector(norm->factor));
      operation.attributes.push_back({"epsilon", norm->epsilon});
    } else if (const auto* gated = std::get_if<Glu>(&linear.input)) {
      operation.name = SPW_GLU;
      operation.attributes.push_back(number("curve", gated->curve));
    }
    return spw::with_weight_types(std::move(operation), types);
  }

  // The columns that one tile writes.
  spw_operand target(const TileUse& use) const {
    spw_operand out = w.activation(use.projection->out, packed.rows, use.rows);
    out.data = offset_from(out.data, use.first_row * sizeof(float));
    return out;
  }

  spw::Operation project(const TileUse& use, std::byte* weights) const {
    const Tensor& tensor = w.model.tensors[use.projection->weights];
    spw_operand bias = w.vector(use.projection->bias);
    if (use.projection->bias) {
      bias = spw::floats(offset_from(bias.data, use.first_row * sizeof(float)), 1, use.rows);
    }
    spw::Operation operation{SPW_PROJECT,
                             {target(use),
                              packed,
                              {weights, use.rows, tensor.columns, tensor.row_bytes, tensor.type},
                              bias},
                             {number("accumulate", use.projection->accumulate)}};
    if (const auto scale = use.projection->scale) {
      operation.attributes.push_back(number("scale", w.model.vectors[*scale][0]));
    }
    return spw::with_weight_types(std::move(operation), types);
  }
};

}  // namespace spillway
