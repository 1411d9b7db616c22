#include "grammar/token_index.hpp"

#include <algorithm>
#include <optional>

#include "grammar/matcher.hpp"
#include "text/tokenizer.hpp"
#include "text/utf8.hpp"

namespace spillway {
namespace {

using grammar::CharSet;
using grammar::TrieNode;

// In characters, if the text is plain.
std::optional<size_t> plain_length(std::string_view text, const CharSet& plain) {
  size_t length = 0;
  for (; !text.empty(); ++length) {
    const Utf8Character character = first_character(text);
    if (!character.whole() || !plain.contains(character.code)) return std::nullopt;
    text.remove_prefix(character.bytes);
  }
  return length <= TokenIndex::most_plain_characters ? std::optional(length) : std::nullopt;
}

std::vector<TrieNode> trie_of(std::vector<Token> tokens, const std::vector<std::string>& texts) {
  std::ranges::sort(tokens, {}, [&](Token token) { return std::string_view(texts[token]); });
  std::vector<TrieNode> nodes;
  std::vector<size_t> path;
  const auto shorten_path = [&](size_t depth) {
    for (; path.size() > depth; path.pop_back()) {
      nodes[path.back()].after_subtree = static_cast<uint32_t>(nodes.size());
    }
  };
  std::string_view previous;
  for (const Token token : tokens) {
    const std::string_view text = texts[token];
    const size_t shared = std::ranges::mismatch(text, previous).in1 - text.begin();
    // A second token with the same bytes gets a last node of its own.
    shorten_path(std::min(shared, text.size() - 1));
    while (path.size() < text.size()) {
      const auto depth = static_cast<uint16_t>(path.size());
      path.push_back(nodes.size());
      nodes.push_back({0, -1, depth, static_cast<uint8_t>(text[depth])});
    }
    nodes.back().token = token;
    previous = text;
  }
  shorten_path(0);
  return nodes;
}

}  // namespace

bool grammar::is_text_token(const Tokenizer& tokenizer, Token token) {
  const std::string_view piece = tokenizer.piece(token);
  if (piece.empty() || tokenizer.ends_turn(token) || tokenizer.markers().contains(token)) {
    return false;
  }
  if (tokenizer.vocabulary().kinds[token] != TokenKind::user_defined) return true;
  // Such as a run of spaces, which unlike markup a user's text can spell.
  return std::ranges::count(tokenizer.encode(piece, {.add_bos = false}), token) != 0;
}

TokenIndex::TokenIndex(const Tokenizer& tokenizer)
    : texts(tokenizer.size()),
      plain_masks(most_plain_characters + 1, std::vector<uint32_t>(mask_words(tokenizer.size()))) {
  // The dot of a regular expression does not match the two separators.
  const CharSet plain = ~(CharSet::between(0, 0x1F) | CharSet::of(U"\"\\\u2028\u2029"));
  plain_character = utf8_ranges(plain);
  std::vector<Token> plain_tokens;
  std::vector<Token> other_tokens;
  for (Token token = 0; token < std::ssize(texts); ++token) {
    if (tokenizer.ends_turn(token)) turn_ends.push_back(token);
    if (!grammar::is_text_token(tokenizer, token)) continue;
    texts[token] = tokenizer.piece(token);
    longest_text = std::max(longest_text, texts[token].size());
    const std::optional<size_t> length = plain_length(texts[token], plain);
    (length ? plain_tokens : other_tokens).push_back(token);
    if (!length) continue;
    for (size_t limit = *length; limit <= most_plain_characters; ++limit) {
      grammar::allow(plain_masks[limit], token);
    }
  }
  plain_trie = trie_of(std::move(plain_tokens), texts);
  other_trie = trie_of(std::move(other_tokens), texts);
}

std::shared_ptr<const TokenIndex> index_tokens(const Tokenizer& tokenizer) {
  return std::make_shared<const TokenIndex>(tokenizer);
}

}  // namespace spillway
