// Regular expressions as ECMA-262 has them, which is what JSON Schema asks for.
#pragma once

#include <string_view>

#include "grammar/text_automaton.hpp"

namespace spillway::grammar {

enum class Anchoring { whole_text, anywhere };

TextAutomaton regex_automaton(std::string_view pattern, Anchoring anchoring, Budget& budget);

}  // namespace spillway::grammar
