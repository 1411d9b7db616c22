#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "grammar/char_set.hpp"
#include "grammar/grammar.hpp"

namespace spillway {

namespace grammar {

// Whether text in a grammar may be written with it: not so a special or an unused token.
bool is_text_token(const Tokenizer& tokenizer, Token token);

inline void allow(std::span<uint32_t> mask, Token token) { mask[token / 32] |= 1U << (token % 32); }

// A trie is its nodes in preorder.
struct TrieNode {
  uint32_t after_subtree;
  Token token;     // that ends here, or -1
  uint16_t depth;  // the bytes before this one
  uint8_t byte;
};

}  // namespace grammar

// Most tokens are plain: a few whole characters that a JSON string takes as they are. Where a
// grammar takes any n plain characters, one stored mask answers for all of those tokens.
class TokenIndex {
 public:
  static constexpr size_t most_plain_characters = 24;

  explicit TokenIndex(const Tokenizer& tokenizer);

  std::vector<std::string> texts;  // [token]; empty unless it is a text token
  size_t longest_text = 0;
  std::vector<Token> turn_ends;

  std::vector<grammar::DigitRanges> plain_character;  // its bytes
  std::vector<std::vector<uint32_t>> plain_masks;     // [n]: of up to n characters
  std::vector<grammar::TrieNode> plain_trie;
  std::vector<grammar::TrieNode> other_trie;
};

}  // namespace spillway
