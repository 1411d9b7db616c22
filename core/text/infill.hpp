// Fill-in-the-middle: a prompt that has a code model write what lies between two texts.
#pragma once

#include "text/tokenizer.hpp"

namespace spillway {

class Infill {
 public:
  // Empty if the vocabulary has no tokens for it. The tokenizer must outlive the result.
  static std::optional<Infill> of(const Tokenizer& tokenizer);

  // Neither text can spell a special token.
  std::vector<Token> prompt(std::string_view prefix, std::string_view suffix) const;
  // What the model may end the middle with, besides the end of a turn.
  const std::vector<Token>& end_tokens() const { return end_tokens_; }

 private:
  explicit Infill(const Tokenizer& tokenizer) : tokenizer_(&tokenizer) {}

  const Tokenizer* tokenizer_;
  Token prefix_ = 0;
  Token suffix_ = 0;
  std::optional<Token> middle_;  // without one, the suffix comes first
  std::vector<Token> end_tokens_;
};

// For text that does not start a text, so without the space that SentencePiece puts first.
std::vector<Token> encode_fragment(const Tokenizer& tokenizer, std::string_view text);

}  // namespace spillway
