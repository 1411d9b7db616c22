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

std::string_view Markers::token_within(std::string_view spelling) const {
  for (const Token token : tokenizer_.markers()) {
    const std::string_view piece = tokenizer_.piece(token);
    if (spelling.find(piece) != std::string_view::npos) return piece;
  }
  return {};
}

Grammar Markers::operator()(std::string_view spelling) const {
  if (is_token(spelling)) return Grammar::choice(tokens(spelling));
  const std::string_view token = token_within(spelling);
  if (token.empty()) return Grammar::literal(spelling);
  const size_t at = spelling.find(token);
  return Grammar::sequence({(*this)(spelling.substr(0, at)), (*this)(token),
                            (*this)(spelling.substr(at + token.size()))});
}

std::string Markers::delimiter(std::string_view spelling) const {
  return std::string(token_within(spelling).empty() ? spelling : "");
}

Grammar Markers::silent(std::string_view spelling) const {
  const std::vector<std::string>& spellings = tokenizer_.vocabulary().spellings;
  const auto token = static_cast<Token>(std::ranges::find(spellings, spelling) - spellings.begin());
  const bool found = token < std::ssize(spellings) && tokenizer_.piece(token).empty();
  return found ? Grammar::token(token) : Grammar::choice({});
}

}  // namespace spillway
