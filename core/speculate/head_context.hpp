// What a draft head knows of one request. Its slot for a token takes the hidden state before that
// token, and the main model keeps no such states. So the head sees only the end of the text, which
// spares it a prefill and a place in the prefix cache.
#pragma once

#include <optional>

#include "pass/executor.hpp"

namespace spillway {

class HeadContext {
 public:
  static constexpr size_t recalled_tokens = 256;  // that a sequence starts with, at most
  static constexpr size_t most_states = recalled_tokens + 64;
  static constexpr size_t most_tokens = 4096;  // after which it starts again

  explicit HeadContext(uint64_t width) : width_(width) {}

  // The main model's, of the tokens from `position` on.
  void add_states(size_t position, std::span<const float> states);
  // Null unless the states reach the history's last token but one.
  Sequence* sequence_for(std::span<const Token> history, KvCache& cache);
  // The start of the history that the sequence lacks.
  size_t skipped_tokens() const { return first_ + 1; }
  // For the next tokens of the sequence's chain.
  std::span<const float> next_states(size_t count) const;

  // The head's own states in this round: at the chain's end, and then at each branch.
  std::vector<float>& guessed_states() { return guessed_; }
  std::span<const float> guessed_after(int32_t branch) const;

 private:
  size_t oldest() const { return end_ - states_.size() / width_; }

  uint64_t width_;
  std::vector<float> states_;  // those just before `end_`
  size_t end_ = 0;
  std::optional<Sequence> sequence_;
  size_t first_ = 0;  // the position of the state in its first slot
  std::vector<float> guessed_;
};

}  // namespace spillway
