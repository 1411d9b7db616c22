#include "constraint/constraint.hpp"

#include <algorithm>
#include <bit>
#include <limits>

#include "base/error.hpp"
#include "text/infill.hpp"

namespace spillway {

std::span<const float> Constraint::mask(std::span<const float> logits) {
  mask_.resize(mask_words(std::max(logits.size(), tokenizer_->size())));
  matcher_.fill_mask(mask_);
  masked_.assign(logits.size(), -std::numeric_limits<float>::infinity());
  bool any = false;
  for (size_t first = 0; first < logits.size(); first += 32) {
    uint32_t word = mask_[first / 32];
    any = any || word != 0;
    if (word == UINT32_MAX && first + 32 <= logits.size()) {
      std::copy_n(&logits[first], 32, &masked_[first]);
      continue;
    }
    for (; word != 0; word &= word - 1) {
      const size_t token = first + std::countr_zero(word);
      if (token < logits.size()) masked_[token] = logits[token];
    }
  }
  if (!any) fail("the model has no token for what the constraint needs next.");
  return masked_;
}

void Constraint::accept(Token token) {
  if (!matcher_.accept(token)) fail("the constraint does not allow token {}.", token);
}

std::vector<Token> Constraint::forced_tokens(size_t most) const {
  std::vector<Token> tokens;
  Matcher ahead = matcher_;
  while (true) {
    const std::optional<Token> named = ahead.forced_token();
    const std::vector<Token> next =
        named ? std::vector{*named} : encode_fragment(*tokenizer_, ahead.forced_text());
    if (next.empty()) return tokens;
    for (const Token token : next) {
      if (tokens.size() == most || !ahead.accept(token)) return tokens;
      tokens.push_back(token);
    }
  }
}

}  // namespace spillway
