#include "engine/workspace.hpp"

#include <algorithm>

#include "tiers/tile.hpp"

namespace spillway {

namespace {

uint64_t most_packed_bytes(const Model& model, const KernelSet& kernels, const PassShape& shape) {
  const auto bytes = [&](const Linear& linear, uint64_t tokens) {
    return kernels.packed_bytes(tokens, model.tensors[linear.projections[0].weights].columns,
                                weight_types(model, linear));
  };
  uint64_t most = shape.outputs > 0 ? bytes(model.output, shape.outputs) : 0;
  for (const Block& block : model.blocks) {
    for (const Step& step : block.steps) {
      const auto* linear = std::get_if<Linear>(&step);
      if (linear != nullptr) most = std::max(most, bytes(*linear, shape.tokens));
    }
  }
  return most;
}

}  // namespace

uint64_t weight_types(const Model& model, const Linear& linear) {
  uint64_t mask = 0;
  for (const Projection& projection : linear.projections) {
    mask |= uint64_t{1} << model.tensors[projection.weights].type;
  }
  return mask;
}

Workspace::Workspace(const Model& model, const KernelSet& kernels, const PassShape& shape) {
  uint64_t next = 0;
  const auto take = [&](uint64_t bytes) {
    const uint64_t offset = next;
    next += spw::round_up(bytes, device_alignment);
    scratch = std::max(scratch, next);
    return offset;
  };
  const auto place = [&](Activation activation, uint64_t rows) {
    const auto index = static_cast<size_t>(activation);
    strides[index] = model.width(activation) * sizeof(float);
    activations[index] = take(rows * strides[index]);
  };

  positions = take(shape.tokens * sizeof(int32_t));
  outputs = take(shape.outputs * sizeof(int32_t));
  segments = take(shape.segments * sizeof(spw_segment));
  row_addresses = take(shape.tokens * sizeof(void*));
  words = take(shape.table_words * sizeof(int32_t));
  input_bytes = next;
  place(Activation::residual, shape.tokens);
  packed = take(most_packed_bytes(model, kernels, shape));

  // Only the residual outlives a block, so the groups below take turns in the same memory.
  const uint64_t shared = next;
  embedding_stride = spw::round_up(model.tensors[model.embedding].row_bytes, 16);
  embedding_rows = take(shape.tokens * embedding_stride);

  using enum Activation;
  next = shared;
  for (const Activation activation : {query, key, value, attended}) place(activation, shape.tokens);

  next = shared;
  for (const Activation activation : {gate, up}) place(activation, shape.tokens);

  next = shared;
  selected = take(shape.outputs * model.width(residual) * sizeof(float));
  place(logits, shape.outputs);
  top_values = take(shape.outputs * shape.top_k * sizeof(float));
  top_indices = take(shape.outputs * shape.top_k * sizeof(int32_t));
}

}  // namespace spillway
