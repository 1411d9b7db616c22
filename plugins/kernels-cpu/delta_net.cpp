#include "delta_net.hpp"

#include "attributes.hpp"
#include "spillway/plugin.hpp"

namespace cpu {

DeltaNet::DeltaNet(const spw_operation& operation, void* scratch_memory)
    : out(operation.operands[SPW_DELTA_OUT]),
      mixed(operation.operands[SPW_DELTA_MIXED]),
      gate(operation.operands[SPW_DELTA_GATE]),
      decay(operation.operands[SPW_DELTA_DECAY]),
      strength(operation.operands[SPW_DELTA_STRENGTH]),
      states(operation.operands[SPW_DELTA_STATES]),
      segments(operation.operands[SPW_DELTA_SEGMENTS]),
      taps(operation.operands[SPW_DELTA_TAPS]),
      rates(operation.operands[SPW_DELTA_RATES]),
      decay_bias(operation.operands[SPW_DELTA_DECAY_BIAS]),
      norm(operation.operands[SPW_DELTA_NORM]),
      key_size(whole_attribute(operation, "key_size")),
      value_size(whole_attribute(operation, "value_size")),
      heads(strength.columns),
      key_heads((mixed.columns - heads * value_size) / (2 * key_size)),
      epsilon(real_attribute(operation, "epsilon")),
      key_epsilon(real_attribute(operation, "key_epsilon", epsilon)),
      decay_floor(real_attribute(operation, "decay_floor")),
      tiled_heads(spw::attribute(operation, "tiled_heads") != 0),
      sigmoid_gate(spw::attribute(operation, "sigmoid_gate") != 0),
      scratch(static_cast<float*>(scratch_memory)) {}

uint64_t DeltaNet::head_scratch_floats() const {
  return spw::round_up(memory_floats() + (1 + taps.columns) * head_channels() + key_size,
                       cache_line_bytes / sizeof(float));
}

DeltaInputs DeltaNet::stored(int32_t state, int64_t entry) const {
  const uint64_t channels = mixed.columns;
  float* settled = memory(state, heads);
  if (entry < 0) return {settled + (reach() + entry) * channels};
  float* logged = settled + reach() * channels + entry * (channels + decay.columns + heads);
  return {logged, logged + channels, logged + channels + decay.columns};
}

DeltaInputs DeltaNet::inputs(const spw_delta_segment& segment, int64_t step) const {
  if (step < segment.logged)
    return segment.source < 0 ? DeltaInputs{} : stored(segment.source, step);
  const uint64_t token = segment.first_token + step - segment.logged;
  return {row_of(mixed, token), row_of(decay, token), row_of(strength, token)};
}

void DeltaNet::keep_inputs(const spw_delta_segment& segment) const {
  // Entries only move to earlier places, so in this order the source may be the target.
  const auto keep = [&](int32_t state, int64_t settled, int64_t end) {
    for (int64_t step = settled - reach(); step < end; ++step) {
      const DeltaInputs from = inputs(segment, step);
      const DeltaInputs to = stored(state, step - settled);
      if (from.mixed == nullptr) {
        std::fill_n(to.mixed, mixed.columns, 0.0F);
      } else if (from.mixed != to.mixed) {
        std::copy_n(from.mixed, mixed.columns, to.mixed);
        if (step < settled) continue;
        std::copy_n(from.decay, decay.columns, to.decay);
        std::copy_n(from.strength, heads, to.strength);
      }
    }
  };
  if (segment.snapshot >= 0) keep(segment.snapshot, segment.snapshot_after, segment.snapshot_after);
  keep(segment.target, segment.settled, segment.logged + segment.token_count);
}

}  // namespace cpu
