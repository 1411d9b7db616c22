// A grammar compiled against a vocabulary, and a place in it.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "grammar/grammar.hpp"

namespace spillway {

// A vocabulary as tries. Make one for each model, which takes about 0.1 s, and share it.
class TokenIndex;
std::shared_ptr<const TokenIndex> index_tokens(const Tokenizer& tokenizer);

// In a mask, token t is bit t % 32 of word t / 32.
constexpr size_t mask_words(size_t tokens) { return (tokens + 31) / 32; }
inline bool mask_allows(std::span<const uint32_t> mask, Token token) {
  const auto word = static_cast<size_t>(token) / 32;
  return word < mask.size() && ((mask[word] >> (token % 32)) & 1U) != 0;
}

// Cheap to copy. Copies share the compiled grammar and its cache of masks, and each may be on a
// thread of its own: keep one at the start, and copy it for each request.
//
// Any call may refuse a grammar that turns out too ambiguous. JSON Schemas in practice never do.
class Matcher {
 public:
  // Compiles. Refuses a grammar that is too large or that matches nothing.
  Matcher(const Grammar& grammar, std::shared_ptr<const TokenIndex> tokens);

  // False, with no change, if the mask does not allow it.
  bool accept(Token token);
  bool accept_text(std::string_view bytes);

  // Writes every word, of which there are at least mask_words(tokenizer.size()). The tokens that
  // end a turn are allowed where can_end(), and after one of them nothing else is.
  void fill_mask(std::span<uint32_t> mask) const;

  bool can_end() const;
  bool must_end() const;  // nothing but the end may follow

  // The bytes that every continuation starts with, up to 1,024. They end with a whole character,
  // but start inside one if the last token ended there.
  std::string forced_text() const;
  // The token, if one that the grammar names is all that may follow.
  std::optional<Token> forced_token() const;

 private:
  struct Compiled;
  struct Cache;
  void renew_full_cache();

  std::shared_ptr<Compiled> compiled_;
  std::shared_ptr<Cache> cache_;
  uint32_t state_ = 0;  // of the cache's parser
};

}  // namespace spillway
