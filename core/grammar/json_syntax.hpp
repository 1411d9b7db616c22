#pragma once

#include <map>
#include <optional>
#include <string_view>

#include "grammar/json_schema.hpp"
#include "grammar/text_automaton.hpp"

namespace spillway::grammar {

// How the parts of a value are written in one notation.
class JsonSyntax {
 public:
  // `budget` must outlive it.
  JsonSyntax(Notation notation, Budget& budget);

  const Grammar& padding() const { return padding_; }  // inside brackets and braces
  const Grammar& comma() const { return comma_; }
  const Grammar& colon() const { return colon_; }

  Grammar constant(const Json& value);
  Grammar string(const TextAutomaton& texts);
  Grammar string_of_length(size_t least, size_t most);
  Grammar key(const std::string& name);
  Grammar key(const TextAutomaton& names);

 private:
  Grammar quoted(Grammar content) const;
  Grammar character(const CharSet& characters);

  Notation notation_;
  Budget& budget_;
  Grammar padding_;
  Grammar comma_;
  Grammar colon_;
  std::map<CharSet, Grammar> characters_;
};

}  // namespace spillway::grammar
