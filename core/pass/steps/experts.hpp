// A mixture of experts: the router, the chosen experts' networks, and their weighted sum.
#pragma once

#include "pass/operation_writer.hpp"

namespace spillway {

inline StepNeeds needs_of(const Experts& experts, const Model& model, int32_t /*cache_type*/) {
  ExpertLayer layer{.count = experts.count, .chosen = experts.chosen};
  for (size_t part = 0; part < experts.matrices.size(); ++part) {
    const ExpertMatrix& matrix = experts.matrices[part];
    const Tensor& tensor = model.tensors[matrix.weights];
    layer.extents[part] = {tensor.shard, tensor.offset + matrix.first_row * tensor.row_bytes,
                           matrix.rows * tensor.row_bytes};
    layer.weights += matrix.rows * tensor.columns;
    if (!matrix.tensor_each) {
      layer.strides[part] = tensor.bytes() / experts.count;
      continue;
    }
    for (const Tensor& own : std::span(model.tensors).subspan(matrix.weights, experts.count)) {
      layer.scattered[part].push_back({own.shard, own.offset, own.bytes()});
    }
  }
  return {
      {.projections = &experts.router, .experts = layer}, {{experts.out, model.hidden()}}, {}, {}};
}

struct ExpertOperations {
  const OperationWriter& w;
  const Experts& experts;
  // 0 for the layer's own routing, and otherwise that of a router that is applied early.
  size_t layers_ahead = 0;
  spw_operand choices =
      spw::integers(w.at(w.layout.choices[layers_ahead]), w.shape.tokens, experts.chosen);
  spw_operand weights = spw::floats(w.at(w.layout.choice_weights[layers_ahead > 0 ? 1 : 0]),
                                    w.shape.tokens, experts.chosen);
  spw_operand outputs =
      spw::floats(w.at(w.layout.expert_outputs), w.shape.tokens* experts.chosen, w.model.hidden());

  spw::Operation route() const {
    return with_those_set(
        {SPW_ROUTE,
         {weights, choices, w.activation(Activation::scores, experts.count),
          w.vector(experts.choice_bias), w.vector(experts.factors),
          w.vector(experts.choices_by_token, w.model.vocabulary()),
          experts.choices_by_token ? w.tokens() : spw::absent},
         {number("sigmoid", experts.sigmoid), number("normalize", experts.normalize),
          number("scale", experts.scale)}},
        {number("root_softplus", experts.root_softplus), number("groups", experts.groups),
         number("groups_used", experts.groups_used),
         // DeepSeek V2 ranks a group by its best expert, and its successors by the best two.
         number("group_best", experts.groups == 0 ? 0
                              : experts.sigmoid   ? 2
                                                  : 1)});
  }

  spw::Operation compute(void* table) const {
    const auto* norm = std::get_if<RmsNorm>(&experts.input);
    spw::Operation operation{
        SPW_EXPERTS,
        {outputs,
         w.activation(Activation::residual, w.model.hidden()),
         norm != nullptr ? w.vector(norm->factor) : spw::absent,
         choices,
         {table, experts.count, 3, 3 * sizeof(void*), SPW_TYPE_ADDRESS}},
        {number("epsilon", norm != nullptr ? norm->epsilon : 0), number("curve", experts.curve)}};
    for (const ExpertMatrix& matrix : experts.matrices) {
      const Tensor& tensor = w.model.tensors[matrix.weights];
      operation.operands.push_back(
          {nullptr, matrix.rows, tensor.columns, tensor.row_bytes, tensor.type});
    }
    for (const ExpertMatrix& matrix : experts.matrices) {
      operation.operands.push_back(w.vector(matrix.bias, experts.count));
    }
    for (const ExpertMatrix& matrix : experts.matrices) {
      operation.operands.push_back(w.vector(matrix.scale, experts.count));
    }
    return with_those_set(std::move(operation), {number("limit", experts.limit)});
  }
};

inline void emit(const Experts& experts, Emitter& out) {
  const ExpertOperations operations{out.writer, experts};
  out.project(experts.router);
  out.run(operations.route());
  out.compute(experts);
  out.run({SPW_MIX,
           {out.writer.activation(experts.out, out.writer.model.hidden()), operations.outputs,
            operations.weights},
           {number("accumulate", experts.out == Activation::residual)}});
}

}  // namespace spillway
