// Norms, gates, sums and scales, row by row.
#pragma once

#include "pass/operation_writer.hpp"

namespace spillway {

inline StepNeeds needs_of(const Blend& blend, const Model& /*model*/, int32_t /*cache_type*/) {
  return {{}, {{blend.out, blend.out_column + blend.columns}}, {}, {}};
}

inline void emit(const Blend& blend, Emitter& out) {
  const OperationWriter& w = out.writer;
  const auto rows = [&](std::optional<Activation> which, uint64_t columns) {
    return which ? w.activation(*which, columns) : spw::absent;
  };
  const float stored_scale = blend.stored_scale ? w.model.vectors[*blend.stored_scale][0] : 1;
  out.run({SPW_BLEND,
           {w.columns_of(blend.out, blend.out_column, blend.columns),
            w.columns_of(blend.in, blend.in_column, blend.columns), w.vector(blend.factor),
            rows(blend.gate, 1), rows(blend.addend, blend.columns)},
           {number("group", blend.group), number("epsilon", blend.epsilon),
            number("scale", blend.scale * stored_scale), number("cap", blend.cap)}});
}

}  // namespace spillway
