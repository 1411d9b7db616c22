// What one step of a model asks of memory and time. Each kind of step says so in pass/steps.
#pragma once

#include "model/model.hpp"
#include "plan/expert.hpp"

namespace spillway {

// Keys and values of every token, or of a window of them; or a recurrent state, which is one page.
enum class StateKind { full, windowed, recurrent };

// The parts of a pass whose activations take turns in the same memory.
enum class Phase { prologue, attention, feed_forward, output };

struct StepNeeds {
  struct Reads {
    const Linear* projections = nullptr;
    const Embed* rows = nullptr;
    std::optional<ExpertLayer> experts;
  };
  // Activations with their widths, besides the outputs of the projections.
  using Writes = std::vector<std::pair<Activation, uint64_t>>;
  struct State {
    StateKind kind = StateKind::full;
    uint64_t slot_bytes = 0;
    uint64_t window = 0;
    std::optional<uint32_t> borrows_from;  // an earlier layer
    uint32_t part = 0;                     // tells apart a layer's states of one kind
    bool chains_only = false;              // its slots must be those of their positions
  };
  using States = std::vector<State>;

  // No defaults, so that the compiler finds a step that leaves one out.
  StepNeeds(const Reads& weights, Writes activations, States kept, const StepCost& price)
      : reads(weights), writes(std::move(activations)), states(std::move(kept)), cost(price) {}

  Reads reads;
  Writes writes;
  States states;
  StepCost cost;
  uint32_t layer = 0;
  Phase phase = Phase::prologue;
};

}  // namespace spillway
