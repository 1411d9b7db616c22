// The states of a Gated DeltaNet, on the device and in the reference.
#pragma once

#include <string>
#include <vector>

#include "conformance/kernels_rig.hpp"

namespace spillway::conformance {

struct DeltaShape {
  uint64_t key_size = 32;
  uint64_t value_size = 32;
  uint64_t key_heads = 2;
  uint64_t heads = 4;
  uint64_t taps = 4;
  bool tiled_heads = false;
  Layout layout = Layout::dense;
  float input_size = 1;

  uint64_t channels() const { return 2 * key_heads * key_size + heads * value_size; }
};

// A segment. It takes up the `logged` first entries of its source's log, and leaves its last
// `unsettled` entries as the log of its target.
struct DeltaStep {
  int32_t tokens = 0;
  int32_t source = -1;
  int32_t target = 0;
  int32_t logged = 0;
  int32_t unsettled = 0;
  int32_t snapshot = -1;
  int32_t snapshot_after = 0;
};

class DeltaStates {
 public:
  DeltaStates(Rig& rig, const DeltaShape& shape, size_t states);

  // Runs a pass with new random tokens, holds it against the reference and returns its output.
  // With a `replay_key`, the operands keep the addresses and shapes of the first such pass.
  Matrix pass(const std::vector<DeltaStep>& steps, uint64_t replay_key = 0);

 private:
  struct Entry {
    std::vector<float> mixed;
    std::vector<float> decay;
    std::vector<float> strength;
  };
  struct Settled {
    Table<double> memory;        // [heads * b, a]: a row for each column of a head's S
    std::vector<double> errors;  // the greatest length that each row's error may have
    Matrix history;              // [taps, c], the latest last
  };
  struct State {
    Settled settled;
    std::vector<Entry> log;
  };

  spw::Operation allocate_operation(uint64_t tokens, uint64_t segments);
  std::vector<double> convolve(Matrix& history, const Entry& entry) const;
  std::vector<Expected> advance(Settled& state, const Entry& entry) const;
  void finish(const std::vector<Expected>& read, const float* gate, Expected* out) const;
  void follow(const spw_delta_segment& segment, const std::vector<Entry>& tokens,
              const Matrix& gates, Table<Expected>& expected);
  std::string describe(const std::vector<spw_delta_segment>& segments) const;

  Rig& rig_;
  DeltaShape shape_;
  Random random_{11};
  Matrix taps_;
  Matrix rates_;
  Matrix decay_bias_;
  Matrix norm_;
  Settled start_;
  std::vector<State> states_;
  spw_operand device_states_{};
  Rig::Run run_;
};

}  // namespace spillway::conformance
