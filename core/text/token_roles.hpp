#pragma once

#include <set>

#include "text/origin.hpp"
#include "text/vocabulary.hpp"

namespace spillway {

// What a vocabulary's special tokens are for. Files are careless about it, so spellings decide.
class TokenRoles {
 public:
  // Corrects the kinds of `vocabulary`, which must outlive this.
  explicit TokenRoles(Vocabulary& vocabulary);

  bool ends_turn(Token token) const { return turn_ends_.contains(token); }
  // Those that answers are parsed by. They show in the text, even if they are control tokens.
  const std::set<Token>& markers() const { return markers_; }
  // The least that text must come from to spell a token that is matched as a whole.
  Origin writer_of(Token token) const;

 private:
  const Vocabulary& vocabulary_;
  std::set<Token> turn_ends_;
  std::set<Token> markers_;
  bool has_html_tokens_ = false;
};

}  // namespace spillway
