// Projections that share an input, tile by tile.
#pragma once

#include "pass/operation_writer.hpp"
#include "spillway/sparse_operations.h"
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
  const Heads* heads = std::get_if<Heads>(&linear.input);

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

  // What it reads, besides what it adds to.
  std::vector<spw_operand> sources() const {
    const auto source = [&](Activation which) {
      return packed.rows < w.shape.tokens
                 ? spw::floats(w.at(w.layout.selected), packed.rows, packed.columns)
                 : w.activation(which, packed.columns);
    };
    if (heads != nullptr) return {w.activation(heads->in, uint64_t{heads->count} * heads->size)};
    if (const auto* norm = std::get_if<RmsNorm>(&linear.input)) return {source(norm->in)};
    if (const auto* gated = std::get_if<Glu>(&linear.input)) {
      if (!gated->up) return {source(gated->gate)};
      return {source(gated->gate), w.columns_of(*gated->up, gated->up_column, packed.columns)};
    }
    return {source(std::get<Plain>(linear.input).in)};
  }

  // Heads are read as they are.
  std::optional<spw::Operation> input() const {
    if (heads != nullptr) return std::nullopt;
    spw::Operation operation{SPW_PACK, sources()};
    operation.operands.insert(operation.operands.begin(), packed);
    if (const auto* norm = std::get_if<RmsNorm>(&linear.input)) {
      operation.name = SPW_RMS_NORM;
      operation.operands.push_back(w.vector(norm->factor));
      operation.attributes.push_back({"epsilon", norm->epsilon});
    } else if (const auto* gated = std::get_if<Glu>(&linear.input)) {
      operation.name = SPW_GLU;
      operation.attributes.push_back(number("curve", gated->curve));
      operation = with_those_set(std::move(operation), {number("limit", gated->limit)});
    }
    return spw::with_weight_types(std::move(operation), types);
  }

  // The columns that one tile writes.
  spw_operand target(const TileUse& use) const {
    spw_operand out =
        w.columns_of(use.projection->out, use.projection->column + use.first_row, use.rows);
    out.rows = packed.rows;
    return out;
  }

  spw::Operation project(const TileUse& use, std::byte* weights) const {
    const Tensor& tensor = w.model.tensors[use.projection->weights];
    const spw_operand tile{weights, use.rows, tensor.columns, tensor.row_bytes, tensor.type};
    if (heads != nullptr) {
      static_assert(int{SPW_HEADS_WEIGHTS} == SPW_PROJECT_WEIGHTS, "a streamed tile goes there");
      const uint64_t rows = tensor.rows / heads->count;
      return {SPW_PROJECT_HEADS,
              {target(use),
               w.columns_of(heads->in, use.first_row / rows * heads->size,
                            use.rows / rows * heads->size),
               tile},
              {number("heads", use.rows / rows)}};
    }
    spw_operand bias = w.vector(use.projection->bias);
    if (use.projection->bias) {
      bias = spw::floats(offset_from(bias.data, use.first_row * sizeof(float)), 1, use.rows);
    }
    spw::Operation operation{SPW_PROJECT,
                             {target(use), packed, tile, bias},
                             {number("accumulate", use.projection->accumulate)}};
    if (const auto scale = use.projection->scale) {
      operation.attributes.push_back(number("scale", w.model.vectors[*scale][0]));
    }
    return spw::with_weight_types(std::move(operation), types);
  }
};

}  // namespace spillway
