#pragma once

#include <string_view>

#include "grammar/grammar.hpp"
#include "text/tokenizer.hpp"

namespace spillway {

// A dialect's markers as the reply parser sees them: tokens where there are any, and else text.
class Markers {
 public:
  explicit Markers(const Tokenizer& tokenizer) : tokenizer_(tokenizer) {}

  bool is_token(std::string_view spelling) const { return !tokens(spelling).empty(); }
  Grammar operator()(std::string_view spelling) const;
  // What free text must not contain, lest it be taken for the marker. Empty if that has a token.
  std::string delimiter(std::string_view spelling) const;
  // A control token that the parser never sees. Matches nothing if there is none.
  Grammar silent(std::string_view spelling) const;

 private:
  std::vector<Grammar> tokens(std::string_view spelling) const;
  std::string_view token_within(std::string_view spelling) const;

  const Tokenizer& tokenizer_;
};

}  // namespace spillway
