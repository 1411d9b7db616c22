// A residual of several streams (hyper-connections): reading it, writing it, and matching keys to
// it.
#pragma once

#include "pass/operation_writer.hpp"
#include "spillway/stream_operations.h"

namespace spillway {

struct GateOperands {
  GateOperands(const OperationWriter& w, const std::optional<StreamGates>& gates) {
    if (!gates) return;
    columns = w.columns_of(gates->in, gates->first, gates->count);
    if (gates->scales) scale = w.model.vectors[*gates->scales][gates->scale];
    if (!gates->bias) return;
    bias = spw::floats(offset_from(w.vector(gates->bias).data, gates->first * sizeof(float)), 1,
                       gates->count);
  }

  spw_operand columns = spw::absent;
  spw_operand bias = spw::absent;
  float scale = 1;
};

inline StepNeeds needs_of(const ReadStreams& /*read*/, const Model& model, int32_t /*cache_type*/) {
  return {{}, {{Activation::residual, model.hidden()}}, {}, {}};
}

inline void emit(const ReadStreams& read, Emitter& out) {
  const OperationWriter& w = out.writer;
  const GateOperands gates(w, read.gates);
  out.run({SPW_READ_STREAMS,
           {w.activation(Activation::residual, w.model.hidden()),
            w.activation(read.in, w.model.streams_width()), gates.columns, gates.bias},
           {number("scale", gates.scale), number("epsilon", read.epsilon)}});
}

inline StepNeeds needs_of(const WriteStreams& /*write*/, const Model& model,
                          int32_t /*cache_type*/) {
  return {{}, {{Activation::streams, model.streams_width()}}, {}, {}};
}

inline void emit(const WriteStreams& write, Emitter& out) {
  const OperationWriter& w = out.writer;
  const GateOperands gates(w, write.gates);
  const GateOperands mixes(w, write.mixes);
  out.run({SPW_WRITE_STREAMS,
           {w.activation(Activation::streams, w.model.streams_width()),
            w.activation(write.in, w.model.hidden()), gates.columns, gates.bias, mixes.columns,
            mixes.bias},
           {number("scale", gates.scale), number("mix_scale", mixes.scale),
            number("epsilon", write.epsilon), number("iterations", write.iterations)}});
}

inline StepNeeds needs_of(const MatchStreams& /*match*/, const Model& model,
                          int32_t /*cache_type*/) {
  return {{}, {{Activation::key, model.streams_width()}}, {}, {}};
}

inline void emit(const MatchStreams& /*match*/, Emitter& out) {
  const OperationWriter& w = out.writer;
  const spw_operand keys = w.activation(Activation::key, w.model.streams_width());
  out.run({SPW_MATCH_STREAMS,
           {keys, keys, w.activation(Activation::normed, w.model.streams_width()),
            w.activation(Activation::value, w.model.hidden())}});
}

}  // namespace spillway
