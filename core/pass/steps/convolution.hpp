// A dilated causal convolution that adds to the streams. Its last inputs are a recurrent state.
#pragma once

#include "pass/operation_writer.hpp"
#include "spillway/stream_operations.h"

namespace spillway {

inline constexpr uint32_t convolution_part = 1;  // beside any state of the layer's token mixer

inline uint64_t state_floats(const Convolution& convolution, const Model& model) {
  return spw_convolution_state_floats(model.streams_width(), convolution.tap_count,
                                      convolution.dilation);
}

inline StepNeeds needs_of(const Convolution& convolution, const Model& model,
                          int32_t /*cache_type*/) {
  return {{},
          {},
          {{.kind = StateKind::recurrent,
            .slot_bytes = state_floats(convolution, model) * sizeof(float),
            .part = convolution_part}},
          {.per_token = 2.0 * convolution.tap_count * model.streams_width()}};
}

inline void emit(const Convolution& convolution, Emitter& out) {
  const OperationWriter& w = out.writer;
  const uint64_t width = w.model.streams_width();
  out.run({SPW_CONVOLVE,
           {w.activation(Activation::streams, width), w.activation(Activation::normed, width),
            out.state(StateKind::recurrent, convolution_part, SPW_TYPE_F32,
                      state_floats(convolution, w.model)),
            w.recurrences(), w.vector(convolution.taps, width)},
           {number("dilation", convolution.dilation)}});
}

}  // namespace spillway
