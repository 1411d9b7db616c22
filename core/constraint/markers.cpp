#include "constraint/markers.hpp"

#include <algorithm>

namespace spillway {

std::vector<Grammar> Markers::tokens(std::string_view spelling) const {
  std::vector<Grammar> found;
  for (const Token token : tokenizer_.markers()) {
    if (tokenizer_.piece(token) == spelling) found.push_back(Grammar::token(token));
  }
  return found;
}

Grammar Markers::operator()(std::string_view spelling) const {
  return is_token(spelling) ? Grammar::choice(tokens(spelling)) : Grammar::literal(spelling);
}

std::string Markers::delimiter(std::string_view spelling) const {
  return std::string(is_token(spelling) ? "" : spelling);
}

Grammar Markers::silent(std::string_view spelling) const {
  const std::vector<std::string>& spellings = tokenizer_.vocabulary().spellings;
  const auto token = static_cast<Token>(std::ranges::find(spellings, spelling) - spellings.begin());
  const bool found = token < std::ssize(spellings) && tokenizer_.piece(token).empty();
  return found ? Grammar::token(token) : Grammar::choice({});
}

}  // namespace spillway
