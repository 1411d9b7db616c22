// Where later requests are likely to part from one request's text. Sliding-window and recurrent
// layers keep checkpoints there.
#pragma once

#include <set>

#include "text/tokenizer.hpp"

namespace spillway {

// Each point is a number of tokens. A pass takes the text from `start` to `end`.
class ResumePoints {
 public:
  ResumePoints() = default;
  ResumePoints(std::span<const Token> prompt, const Tokenizer& tokenizer);

  // Another request parts from the prompt here.
  void expect(size_t length);
  // The request goes on from so many cached tokens.
  void start_at(size_t length) { origin_ = kept_ = length; }
  // The state at this length is in the prefix cache.
  void note_kept(size_t length) { kept_ = length; }

  // A pass keeps one state from within and the one at its end, so every second point ends a pass.
  // That holds for any size of pass, so that a span has the logits of its chunks run separately.
  size_t pass_end(size_t start, size_t end) const;
  // The point within the pass, or 0.
  size_t checkpoint(size_t start, size_t end) const;
  // After a pass that has computed `end` tokens of the history, and sampled those from `sampled`
  // on: a point whose state the sequence still has, or has only just gone past, or 0.
  size_t after_pass(std::span<const Token> history, size_t sampled, size_t end) const;

 private:
  const Tokenizer* tokenizer_ = nullptr;
  size_t reply_opening_ = 0;
  std::set<size_t> likely_;
  std::vector<size_t> message_ends_;
  size_t origin_ = 0;
  size_t kept_ = 0;
};

}  // namespace spillway
