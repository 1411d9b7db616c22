#include "engine/resume_points.hpp"

#include <algorithm>

#include "base/units.hpp"
#include "spillway/operations.h"

namespace spillway {

namespace {

// A chat's next prompt repeats this one but for the last few tokens, which open the reply and any
// reasoning that the template will drop.
constexpr size_t reply_opening_tokens = 8;
// Fewer tokens than these are computed again sooner than a pass is added to save them.
constexpr size_t least_system_tokens = 256;
constexpr size_t least_gap_tokens = SPW_PAGE_SLOTS / 2;
// Between checkpoints that nothing in particular speaks for.
constexpr size_t interval_tokens = 2048;

// In harmony a turn may have several.
bool ends_message(const Tokenizer& tokenizer, Token token) {
  return tokenizer.ends_turn(token) || (tokenizer.markers().contains(token) &&
                                        tokenizer.vocabulary().spellings[token] == "<|end|>");
}

}  // namespace

ResumePoints::ResumePoints(std::span<const Token> prompt, const Tokenizer& tokenizer)
    : tokenizer_(&tokenizer), reply_opening_(less(prompt.size(), reply_opening_tokens)) {
  for (size_t at = 0; at + 1 < prompt.size(); ++at) {
    if (ends_message(tokenizer, prompt[at])) message_ends_.push_back(at + 1);
  }
  if (!message_ends_.empty() && message_ends_.back() + least_gap_tokens >= prompt.size()) {
    reply_opening_ = std::min(reply_opening_, message_ends_.back());
  }
  // The system prompt and the tools, in one message or two, begin the next conversation too.
  const auto system = std::ranges::lower_bound(message_ends_, least_system_tokens);
  if (system != message_ends_.end() && system - message_ends_.begin() < 2) expect(*system);
  expect(reply_opening_);
}

void ResumePoints::expect(size_t length) {
  length = std::min(length, reply_opening_);
  if (length > 0) likely_.insert(length);
}

size_t ResumePoints::pass_end(size_t start, size_t end) const {
  for (auto first = likely_.upper_bound(origin_); first != likely_.end();) {
    const auto second = likely_.lower_bound(*first + least_gap_tokens);
    if (second == likely_.end()) break;
    if (*second > start) return std::min(*second, end);
    first = std::next(second);
  }
  return end;
}

size_t ResumePoints::checkpoint(size_t start, size_t end) const {
  const auto first = likely_.upper_bound(start);
  if (first != likely_.end() && *first <= end) return *first;
  const auto beyond = std::ranges::upper_bound(message_ends_, end);
  const size_t last = beyond != message_ends_.begin() ? *std::prev(beyond) : 0;
  return last > start && last >= kept_ + interval_tokens / 2 ? last : 0;
}

size_t ResumePoints::after_pass(std::span<const Token> history, size_t sampled, size_t end) const {
  if (end > kept_ && likely_.contains(end)) return end;
  // A template writes the end of the reasoning, and each tool call, in its own way.
  for (size_t at = std::max(sampled, kept_ + SPW_PAGE_SLOTS);
       tokenizer_ != nullptr && at < history.size(); ++at) {
    if (tokenizer_->markers().contains(history[at])) return at;
  }
  return end >= kept_ + interval_tokens ? end : 0;
}

}  // namespace spillway
