#pragma once

#include <gmock/gmock.h>

#include <algorithm>

#include "grammar/matcher.hpp"
#include "vocabularies.hpp"

namespace spillway::test {

// A token for each byte, whose id is the byte, and a few more.
class SmallVocabulary : public testing::Test {
 protected:
  static constexpr Token end_of_turn = 257;
  static constexpr Token think = 258;
  static constexpr Token quote = 259;
  static constexpr Token tabs = 260;

  Matcher start(const Grammar& grammar) const { return {grammar, index_}; }

  // In the text, ` stands for the token `quote`.
  bool matches(const Grammar& grammar, std::string_view text) const {
    Matcher matcher = start(grammar);
    const auto accept = [&](char byte) {
      return matcher.accept(byte == '`' ? quote : static_cast<uint8_t>(byte));
    };
    return std::ranges::all_of(text, accept) && matcher.can_end();
  }

  std::vector<Token> allowed(const Matcher& matcher) const {
    std::vector<uint32_t> mask(mask_words(tokenizer_.size()));
    matcher.fill_mask(mask);
    std::vector<Token> tokens;
    for (Token token = 0; token < std::ssize(tokenizer_); ++token) {
      if (mask_allows(mask, token)) tokens.push_back(token);
    }
    return tokens;
  }

  static Vocabulary vocabulary() {
    Vocabulary result = byte_vocabulary();
    add_token(result, "<think>", TokenKind::user_defined);
    add_token(result, "<|\"|>", TokenKind::control);
    add_token(result, "\t\t", TokenKind::user_defined);
    return result;
  }

  Tokenizer tokenizer_{vocabulary()};
  std::shared_ptr<const TokenIndex> index_ = index_tokens(tokenizer_);
};

}  // namespace spillway::test
