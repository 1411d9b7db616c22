// Runs given tokens through the model with no sampling, for benchmarks.
#pragma once

#include "engine/engine.hpp"

namespace spillway {

class Sequence;

class ForcedSequence {
 public:
  explicit ForcedSequence(Engine& engine);
  ~ForcedSequence();

  // One pass. The `tree` follows the `chain`, as 16 chains side by side, and is then dropped.
  void feed(std::span<const Token> chain, std::span<const Token> tree = {});

 private:
  Executor& executor_;
  std::unique_ptr<Sequence> sequence_;
};

}  // namespace spillway
