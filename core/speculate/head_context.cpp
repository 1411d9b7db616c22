#include "speculate/head_context.hpp"

#include <algorithm>

namespace spillway {

void HeadContext::add_states(size_t position, std::span<const float> states) {
  if (position != end_) {
    states_.clear();
    sequence_.reset();
  }
  end_ = position + states.size() / width_;
  if (states_.size() + states.size() > most_states * width_) {
    states = states.last(std::min(states.size(), recalled_tokens * width_));
    const size_t kept = recalled_tokens * width_ - states.size();
    states_.erase(states_.begin(), states_.end() - static_cast<ptrdiff_t>(kept));
  }
  states_.reserve(most_states * width_);
  states_.insert(states_.end(), states.begin(), states.end());
}

Sequence* HeadContext::sequence_for(std::span<const Token> history, KvCache& cache) {
  if (states_.empty() || end_ + 1 != history.size()) return nullptr;
  const size_t reached = sequence_ ? first_ + sequence_->chain().size() : 0;
  if (!sequence_ || reached < oldest() || reached >= end_ || end_ - first_ > most_tokens) {
    sequence_.emplace(cache);
    first_ = end_ - std::min(end_ - oldest(), recalled_tokens);
  }
  // Even a branch that proved right was made from a guessed state.
  sequence_->keep({});
  guessed_.clear();
  return &*sequence_;
}

std::span<const float> HeadContext::next_states(size_t count) const {
  const size_t position = first_ + sequence_.value().chain().size();
  return std::span(states_).subspan((position - oldest()) * width_, count * width_);
}

std::span<const float> HeadContext::guessed_after(int32_t branch) const {
  const size_t first = (branch + 1) * width_;
  if (first >= guessed_.size()) fail("the draft head has no state for branch {} yet.", branch);
  return std::span(guessed_).subspan(first, width_);
}

}  // namespace spillway
