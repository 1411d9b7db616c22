// For the files that spell out grammars.
#pragma once

#include "grammar/grammar.hpp"

namespace spillway::shorthand {

inline constexpr auto text = Grammar::literal;
inline constexpr auto sequence = Grammar::sequence;
inline constexpr auto choice = Grammar::choice;
inline constexpr auto maybe = Grammar::optional;

}  // namespace spillway::shorthand
