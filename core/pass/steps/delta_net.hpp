// Gated DeltaNet and KDA: linear attention with a recurrent state.
#pragma once

#include "pass/operation_writer.hpp"

namespace spillway {

inline uint64_t state_floats(const DeltaNet& net) {
  return spw_decaying_state_floats(net.channels(), net.tap_count, net.heads, net.key_size,
                                   net.value_size, net.decays());
}

inline StepNeeds needs_of(const DeltaNet& net, const Model& /*model*/, int32_t /*cache_type*/) {
  const uint64_t values = uint64_t{net.heads} * net.value_size;
  return {{},
          {{Activation::attended, values}},
          {{StateKind::recurrent, state_floats(net) * sizeof(float)}},
          {.per_token = 7.0 * values * net.key_size}};
}

inline void emit(const DeltaNet& net, Emitter& out) {
  using enum Activation;
  const OperationWriter& w = out.writer;
  const uint64_t values = uint64_t{net.heads} * net.value_size;
  out.run(with_those_set(
      {SPW_DELTA_NET,
       {w.activation(attended, values), w.activation(query, net.channels()),
        w.activation(gate, values), w.activation(decay, net.decays()),
        w.activation(strength, net.heads),
        out.state(StateKind::recurrent, 0, SPW_TYPE_F32, state_floats(net)), w.recurrences(),
        w.vector(net.taps, net.channels()), w.vector(net.rates), w.vector(net.decay_bias),
        w.vector(net.norm)},
       {number("key_size", net.key_size), number("value_size", net.value_size),
        number("epsilon", net.epsilon), number("tiled_heads", net.tiled_heads)}},
      {number("key_epsilon", net.key_epsilon), number("decay_floor", net.decay_floor),
       number("sigmoid_gate", net.sigmoid_gate)}));
}

}  // namespace spillway
