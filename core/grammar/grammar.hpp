// The one form that GBNF, regular expressions and JSON Schema are read into.
#pragma once

#include <cstddef>
#include <limits>
#include <memory>
#include <string_view>
#include <vector>

#include "text/vocabulary.hpp"

namespace spillway {

class Tokenizer;

// A set of sequences of Unicode characters and special tokens. Immutable, and cheap to copy.
// Whatever makes one refuses bad input, and input past the limits of docs/grammars.md.
class Grammar {
 public:
  static constexpr size_t unbounded = std::numeric_limits<size_t>::max();

  Grammar();  // the empty text

  // Text never matches a special token that is spelled the same.
  static Grammar literal(std::string_view text);
  static Grammar token(Token token);
  static Grammar sequence(std::vector<Grammar> parts);
  static Grammar choice(std::vector<Grammar> options);  // of none, it matches nothing
  static Grammar repeat(const Grammar& part, size_t least = 0, size_t most = unbounded);
  static Grammar optional(const Grammar& part) { return repeat(part, 0, 1); }
  static Grammar any_text();
  // Any text that does not contain the delimiter, which the caller puts after it.
  static Grammar text_without(std::string_view delimiter);

  struct Node;
  explicit Grammar(Node node);
  const Node& node() const { return *node_; }

 private:
  std::shared_ptr<const Node> node_;
};

// llama.cpp's notation, from the rule `root`. The tokenizer is for terminals such as <think>.
Grammar gbnf_grammar(std::string_view source, const Tokenizer& tokenizer);

// The whole text matches the pattern.
Grammar regex_grammar(std::string_view pattern);

}  // namespace spillway
