// Constrained sampling: which tokens a reply may go on with.
#pragma once

#include <span>
#include <vector>

#include "grammar/matcher.hpp"

namespace spillway {

// A place in a compiled grammar. A request holds one at the start, and its reply advances a copy.
class Constraint {
 public:
  // The tokenizer must outlive it.
  Constraint(Matcher matcher, const Tokenizer& tokenizer)
      : matcher_(std::move(matcher)), tokenizer_(&tokenizer) {}

  // The logits with -infinity for each token that may not come next. Valid until the next call.
  std::span<const float> mask(std::span<const float> logits);
  void accept(Token token);
  bool complete() const { return matcher_.must_end(); }

  // Up to `most` tokens that spell what must come next. The model may yet spell it with others.
  std::vector<Token> forced_tokens(size_t most) const;

 private:
  Matcher matcher_;
  const Tokenizer* tokenizer_;
  std::vector<uint32_t> mask_;
  std::vector<float> masked_;
};

}  // namespace spillway
