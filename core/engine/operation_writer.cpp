#include "engine/operation_writer.hpp"

#include <algorithm>

namespace spillway {

namespace {

// Null stays a valid base, for operations that are only measured.
void* offset_from(const void* base, uint64_t bytes) {
  return reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(base) + bytes);
}

template <class Number>
spw_attribute number(const char* name, Number value) {
  return {name, static_cast<double>(value)};
}

spw_attribute types_attribute(const Model& model, const Linear& linear) {
  return number("weight_types", weight_types(model, linear));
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

spw_operand OperationWriter::vector(std::optional<VectorId> id, uint64_t rows) const {
  if (!id) return spw::absent;
  return spw::floats(vectors.empty() ? nullptr : vectors[*id], rows,
                     model.vectors[*id].size() / rows);
}

spw::Operation OperationWriter::embed(const Embed& embed) const {
  const Tensor& table = model.tensors[embed.table];
  const auto lookup = std::ranges::find(layout.lookups, embed.table, &Workspace::Lookup::table);
  return {SPW_EMBED,
          {activation(embed.out, shape.tokens, table.columns),
           {at(lookup->addresses), shape.tokens, 1, sizeof(void*), SPW_TYPE_ADDRESS}},
          {number("type", table.type)}};
}

spw::Operation OperationWriter::blend(const Blend& blend) const {
  const auto rows = [&](std::optional<Activation> which, uint64_t columns) {
    return which ? activation(*which, shape.tokens, columns) : spw::absent;
  };
  const float stored_scale = blend.stored_scale ? model.vectors[*blend.stored_scale][0] : 1;
  return {SPW_BLEND,
          {rows(blend.out, blend.columns), rows(blend.in, blend.columns), vector(blend.factor),
           rows(blend.gate, 1), rows(blend.addend, blend.columns)},
          {number("group", blend.group), number("epsilon", blend.epsilon),
           number("scale", blend.scale * stored_scale), number("cap", blend.cap)}};
}

spw::Operation OperationWriter::cap_logits() const {
  const spw_operand logits = activation(Activation::logits, shape.outputs, model.vocabulary());
  return {SPW_BLEND, {logits, logits}, {number("scale", 1), number("cap", model.logit_cap)}};
}

spw::Operation OperationWriter::select() const {
  const uint64_t hidden = model.hidden();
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
    spw_operand up = source(gated->up);
    up.data = offset_from(up.data, gated->up_column * sizeof(float));
    return {source(gated->gate), up};
  }
  return {source(std::get<Plain>(linear.input).in)};
}

spw::Operation OperationWriter::input(const Linear& linear) const {
  spw::Operation operation{SPW_PACK, sources(linear), {types_attribute(model, linear)}};
  operation.operands.insert(operation.operands.begin(), packed(linear));
  if (const auto* norm = std::get_if<RmsNorm>(&linear.input)) {
    operation.name = SPW_RMS_NORM;
    operation.operands.push_back(vector(norm->factor));
    operation.attributes.push_back({"epsilon", norm->epsilon});
  } else if (const auto* gated = std::get_if<Glu>(&linear.input)) {
    operation.name = SPW_GLU;
    operation.attributes.push_back(number("curve", gated->curve));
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
      {types_attribute(model, linear), number("accumulate", use.projection->accumulate)}};
}

spw::Operation OperationWriter::attend(const Attention& attention, const spw_operand& cache) const {
  const auto heads = [&](Activation which, uint64_t count) {
    return activation(which, shape.tokens, count * attention.head_size);
  };
  const auto own_heads = [&](Activation which) {
    return attention.borrows_from ? spw::absent : heads(which, attention.kv_heads);
  };
  const uint64_t words = attention.window > 0 ? layout.window_words : layout.words;
  return {SPW_ATTENTION,
          {heads(Activation::attended, attention.heads),
           heads(Activation::query, attention.gated ? 2 * attention.heads : attention.heads),
           own_heads(Activation::key), own_heads(Activation::value), cache,
           spw::integers(at(layout.positions), shape.tokens),
           spw::integers(at(layout.segments), shape.segments, sizeof(spw_segment) / 4),
           spw::integers(at(words), shape.table_words), vector(attention.frequencies),
           vector(attention.query_norm), vector(attention.key_norm), vector(attention.sinks)},
          {number("head_size", attention.head_size), number("kv_heads", attention.kv_heads),
           number("scale", attention.scale), number("epsilon", attention.epsilon),
           number("rotary_halves", attention.rotary_halves),
           number("rotary_gain", attention.rotary_gain), number("window", attention.window),
           number("gated", attention.gated), number("slot_bound", shape.slot_bound)}};
}

spw::Operation OperationWriter::recur(const DeltaNet& net, const spw_operand& states) const {
  using enum Activation;
  const uint64_t values = uint64_t{net.heads} * net.value_size;
  return {
      SPW_DELTA_NET,
      {activation(attended, shape.tokens, values), activation(query, shape.tokens, net.channels()),
       activation(gate, shape.tokens, values), activation(decay, shape.tokens, net.heads),
       activation(strength, shape.tokens, net.heads), states,
       spw::integers(at(layout.recurrences), shape.segments, sizeof(spw_delta_segment) / 4),
       vector(net.taps, net.channels()), vector(net.rates), vector(net.decay_bias),
       vector(net.norm)},
      {number("key_size", net.key_size), number("value_size", net.value_size),
       number("epsilon", net.epsilon), number("tiled_heads", net.tiled_heads)}};
}

spw_operand OperationWriter::choices(const Experts& experts, bool ahead) const {
  return spw::integers(at(layout.choices[ahead ? 1 : 0]), shape.tokens, experts.chosen);
}

spw_operand OperationWriter::choice_weights(const Experts& experts, bool ahead) const {
  return spw::floats(at(layout.choice_weights[ahead ? 1 : 0]), shape.tokens, experts.chosen);
}

spw_operand OperationWriter::expert_outputs(const Experts& experts) const {
  return spw::floats(at(layout.expert_outputs), shape.tokens * experts.chosen, model.hidden());
}

spw::Operation OperationWriter::route(const Experts& experts, bool ahead) const {
  return {SPW_ROUTE,
          {choice_weights(experts, ahead), choices(experts, ahead),
           activation(Activation::scores, shape.tokens, experts.count), vector(experts.choice_bias),
           vector(experts.factors)},
          {number("sigmoid", experts.sigmoid), number("normalize", experts.normalize),
           number("scale", experts.scale)}};
}

spw::Operation OperationWriter::compute_experts(const Experts& experts, void* table) const {
  spw::Operation operation{
      SPW_EXPERTS,
      {expert_outputs(experts),
       activation(experts.input.in, shape.tokens, model.hidden()),
       vector(experts.input.factor),
       choices(experts, false),
       {table, experts.count, 3, 3 * sizeof(void*), SPW_TYPE_ADDRESS}},
      {number("epsilon", experts.input.epsilon), number("curve", experts.curve)}};
  for (const ExpertMatrix& matrix : experts.matrices) {
    const Tensor& tensor = model.tensors[matrix.weights];
    operation.operands.push_back(
        {nullptr, matrix.rows, tensor.columns, tensor.row_bytes, tensor.type});
  }
  for (const ExpertMatrix& matrix : experts.matrices) {
    operation.operands.push_back(vector(matrix.bias, experts.count));
  }
  return operation;
}

spw::Operation OperationWriter::mix(const Experts& experts) const {
  return {SPW_MIX,
          {activation(experts.out, shape.tokens, model.hidden()), expert_outputs(experts),
           choice_weights(experts, false)},
          {number("accumulate", experts.out == Activation::residual)}};
}

}  // namespace spillway
