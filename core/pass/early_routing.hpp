// Later layers' routers, applied early. The residual changes little from one layer to the next, so
// they find most of their choices.
#pragma once

#include "pass/pass_inputs.hpp"
#include "pass/program.hpp"

namespace spillway {

class EarlyRouting {
 public:
  explicit EarlyRouting(const WeightStore& store)
      : store_(store),
        downloads_(store.device().kernels),
        arrived_(store.device().kernels),
        unproven_(store.weights().experts.size()) {}

  // Queues as many of the stage's routers as have been paying.
  void start(const Program::Routed& stage, std::span<std::byte> scratch);
  // With the tokens that really chose each of that layer's experts.
  void learn(size_t layer, std::span<const uint32_t> demand);
  // Waits for what `start` queued.
  void collect(const Program::Routed& stage, bool for_drive);

  // Of the next layer: every token's first choice, then every token's second.
  std::span<const ExpertId> likely() const { return likely_; }
  // Of all those layers, the surest first.
  std::span<const spw_expert_guess> guesses() const { return guesses_; }

 private:
  // Of the guesses at one rank, so many layers ahead.
  struct Precision {
    float made = 2;
    float right = 1;
    float share() const { return right / made; }
  };
  struct Unproven {
    uint32_t index = 0;  // within its layer
    Precision* precision = nullptr;
  };

  const WeightStore& store_;
  PinnedBuffer downloads_;
  Event arrived_;
  std::array<std::array<Precision, SPW_MOST_CHOICES>, most_layers_ahead> precisions_;
  std::vector<std::vector<Unproven>> unproven_;  // for each layer
  uint64_t starts_ = 0;
  std::vector<std::span<const uint32_t>> choices_;  // for each layer ahead
  std::vector<ExpertId> likely_;
  std::vector<spw_expert_guess> guesses_;
};

}  // namespace spillway
