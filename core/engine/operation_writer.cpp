#include "engine/operation_writer.hpp"

#include <algorithm>

namespace spillway {

namespace {

// Null stays a valid base, for operations that are only measured.
void* offset_from(const void* base, uint64_t bytes) {
  return reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(base) + bytes);
}

spw_attribute types_attribute(const Model& model, const Linear& linear) {
  return {"weight_types", static_cast<double>(weight_types(model, linear))};
}

}  // namespace

std::vector<TileUse> tile_uses(const Model& model, const Tiling& tiling, const Linear& linear) {
  std::vector<TileUse> uses;
  for (const Projection& projection : linear.projections) {
    const Tiling::Cut& cut = tiling.cuts[projection.weights];
    const uint64_t rows = model.tensors[projection.weights].rows;
    for (uint32_t i = 0; i < cut.count; ++i) {
      uses.push_back(
          {&projection, cut.first + i, i * cut.rows, std::min(cut.rows, rows - i * cut.rows)});
    }
  }
  return uses;
}

void* OperationWriter::at(uint64_t offset) const { return offset_from(workspace, offset); }

uint64_t OperationWriter::rows_of(const Linear& linear) const {
  return &linear == &model.output ? shape.outputs : shape.tokens;
}

spw_operand OperationWriter::activation(Activation which, uint64_t rows, uint64_t columns) const {
  const auto index = static_cast<size_t>(which);
  return {at(layout.activations[index]), rows, columns, layout.strides[index], SPW_TYPE_F32};
}

spw_operand OperationWriter::packed(const Linear& linear) const {
  return {at(layout.packed), rows_of(linear), model.tensors[linear.projections[0].weights].columns,
          0, SPW_TYPE_PACKED};
}

spw_operand OperationWriter::vector(std::optional<VectorId> id) const {
  if (!id) return spw::absent;
  return spw::floats(vectors.empty() ? nullptr : vectors[*id], 1, model.vectors[*id].size());
}

spw::Operation OperationWriter::embed() const {
  const Tensor& table = model.tensors[model.embedding];
  return {SPW_EMBED,
          {activation(Activation::residual, shape.tokens, table.columns),
           {at(layout.row_addresses), shape.tokens, 1, sizeof(void*), SPW_TYPE_ADDRESS}},
          {{"type", static_cast<double>(table.type)}}};
}

spw::Operation OperationWriter::select() const {
  const uint64_t hidden = model.tensors[model.embedding].columns;
  return {SPW_SELECT,
          {spw::floats(at(layout.selected), shape.outputs, hidden),
           activation(Activation::residual, shape.tokens, hidden),
           spw::integers(at(layout.outputs), shape.outputs)}};
}

spw::Operation OperationWriter::top_k() const {
  return {SPW_TOP_K,
          {spw::floats(at(layout.top_values), shape.outputs, shape.top_k),
           spw::integers(at(layout.top_indices), shape.outputs, shape.top_k),
           activation(Activation::logits, shape.outputs, model.vocabulary())},
          {{"scale", 1}}};
}

std::vector<spw_operand> OperationWriter::sources(const Linear& linear) const {
  const spw_operand out = packed(linear);
  const auto source = [&](Activation which) {
    const bool selected = &linear == &model.output && shape.outputs < shape.tokens;
    return selected ? spw::floats(at(layout.selected), out.rows, out.columns)
                    : activation(which, out.rows, out.columns);
  };
  if (const auto* norm = std::get_if<RmsNorm>(&linear.input)) return {source(norm->in)};
  if (const auto* gated = std::get_if<Glu>(&linear.input)) {
    return {source(gated->gate), source(gated->up)};
  }
  return {source(std::get<Plain>(linear.input).in)};
}

spw::Operation OperationWriter::input(const Linear& linear) const {
  spw::Operation operation{std::holds_alternative<Glu>(linear.input) ? SPW_GLU : SPW_PACK,
                           sources(linear),
                           {types_attribute(model, linear)}};
  operation.operands.insert(operation.operands.begin(), packed(linear));
  if (const auto* norm = std::get_if<RmsNorm>(&linear.input)) {
    operation.name = SPW_RMS_NORM;
    operation.operands.push_back(vector(norm->factor));
    operation.attributes.push_back({"epsilon", norm->epsilon});
  }
  return operation;
}

spw_operand OperationWriter::target(const Linear& linear, const TileUse& use) const {
  spw_operand out = activation(use.projection->out, rows_of(linear), use.rows);
  out.data = offset_from(out.data, use.first_row * sizeof(float));
  return out;
}

spw::Operation OperationWriter::project(const Linear& linear, const TileUse& use,
                                        const std::byte* weights) const {
  const Tensor& tensor = model.tensors[use.projection->weights];
  spw_operand bias = vector(use.projection->bias);
  if (use.projection->bias) {
    bias = spw::floats(offset_from(bias.data, use.first_row * sizeof(float)), 1, use.rows);
  }
  return {
      SPW_PROJECT,
      {target(linear, use),
       packed(linear),
       {const_cast<std::byte*>(weights), use.rows, tensor.columns, tensor.row_bytes, tensor.type},
       bias},
      {types_attribute(model, linear), {"accumulate", use.projection->accumulate ? 1. : 0.}}};
}

spw::Operation OperationWriter::attend(const Attention& attention, const spw_operand& cache) const {
  const auto heads = [&](Activation which, uint64_t count) {
    return activation(which, shape.tokens, count * attention.head_size);
  };
  return {SPW_ATTENTION,
          {heads(Activation::attended, attention.heads), heads(Activation::query, attention.heads),
           heads(Activation::key, attention.kv_heads), heads(Activation::value, attention.kv_heads),
           cache, spw::integers(at(layout.positions), shape.tokens),
           spw::integers(at(layout.segments), shape.segments, sizeof(spw_segment) / 4),
           spw::integers(at(layout.words), shape.table_words), vector(attention.frequencies),
           vector(attention.query_norm), vector(attention.key_norm)},
          {{"head_size", static_cast<double>(attention.head_size)},
           {"scale", attention.scale},
           {"epsilon", attention.epsilon},
           {"rotary_halves", attention.rotary_halves ? 1. : 0.},
           {"slot_bound", static_cast<double>(shape.slot_bound)}}};
}

}  // namespace spillway
