// Looks up each token's rows, wherever PassInputs has found it.
#pragma once

#include "pass/operation_writer.hpp"

namespace spillway {

inline StepNeeds needs_of(const Embed& embed, const Model& model, int32_t /*cache_type*/) {
  const uint64_t width = embed.rows_per_token() * model.tensors[embed.table].columns;
  return {{.rows = &embed}, {{embed.out, width}}, {}, {}};
}

inline void emit(const Embed& embed, Emitter& out) {
  const OperationWriter& w = out.writer;
  const Tensor& table = w.model.tensors[embed.table];
  const auto lookup = std::ranges::find(w.layout.lookups, &embed, &Workspace::Lookup::step);
  // Several rows of a token fill its row of the activation.
  spw_operand rows =
      w.activation(embed.out, w.shape.tokens * embed.rows_per_token(), table.columns);
  rows.stride /= embed.rows_per_token();
  out.run({SPW_EMBED,
           {rows, {w.at(lookup->addresses), rows.rows, 1, sizeof(void*), SPW_TYPE_ADDRESS}},
           {number("type", table.type)}});
}

}  // namespace spillway
