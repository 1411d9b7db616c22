// Looks up each token's row, wherever PassInputs has found it.
#pragma once

#include "pass/operation_writer.hpp"

namespace spillway {

inline StepNeeds needs_of(const Embed& embed, const Model& model, int32_t /*cache_type*/) {
  return {{.table = embed.table}, {{embed.out, model.tensors[embed.table].columns}}, {}, {}};
}

inline void emit(const Embed& embed, Emitter& out) {
  const OperationWriter& w = out.writer;
  const Tensor& table = w.model.tensors[embed.table];
  const auto lookup = std::ranges::find(w.layout.lookups, embed.table, &Workspace::Lookup::table);
  out.run({SPW_EMBED,
           {w.activation(embed.out, table.columns),
            {w.at(lookup->addresses), w.shape.tokens, 1, sizeof(void*), SPW_TYPE_ADDRESS}},
           {number("type", table.type)}});
}

}  // namespace spillway
