// `delta_net` and its states. A state has each head's memory, then `mixed` for the last tokens that
// settled, and then the log. The steps of a segment are its logged tokens and then its own.
#pragma once

#include "math.hpp"

namespace cpu {

// Null before a sequence's start. Only `mixed` is kept of a token that has settled.
struct DeltaInputs {
  float* mixed = nullptr;
  float* decay = nullptr;
  float* strength = nullptr;
};

struct DeltaNet {
  DeltaNet(const spw_operation& operation, void* scratch_memory);

  const spw_delta_segment& segment(uint64_t index) const {
    return *row_of<const spw_delta_segment>(segments, index);
  }
  uint64_t memory_floats() const { return key_size * value_size; }
  float* memory(int32_t state, uint64_t head) const {
    return row_of(states, state) + head * memory_floats();
  }
  // How many earlier tokens the convolution reads.
  int64_t reach() const { return static_cast<int64_t>(taps.columns) - 1; }
  // A step from -reach() on: the negative ones have settled in the source.
  DeltaInputs inputs(const spw_delta_segment& segment, int64_t step) const;
  // Writes all but the memories to the target and the snapshot, once every head has read the
  // source.
  void keep_inputs(const spw_delta_segment& segment) const;

  // A head's scratch has a memory, then its query, key and value, their taps, and its decays.
  uint64_t head_channels() const { return 2 * key_size + value_size; }
  uint64_t head_scratch_floats() const;
  uint64_t scratch_bytes() const { return heads * head_scratch_floats() * sizeof(float); }

  spw_operand out, mixed, gate, decay, strength, states, segments, taps, rates, decay_bias, norm;
  uint64_t key_size, value_size, heads, key_heads;
  float epsilon, key_epsilon, decay_floor;
  bool tiled_heads, sigmoid_gate;
  float* scratch;

 private:
  DeltaInputs stored(int32_t state, int64_t entry) const;
};

}  // namespace cpu
