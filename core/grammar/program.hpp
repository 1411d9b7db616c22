// A grammar as a pushdown automaton over bytes and tokens.
#pragma once

#include <cstdint>
#include <vector>

#include "grammar/grammar.hpp"

namespace spillway::grammar {

struct Instruction {
  enum class Kind : uint8_t {
    finish,  // returns from the rule
    dead,    // no text gets from here to the end
    bytes,   // reads a byte from `first` to `last`
    token,   // reads the token `operand`
    fork,    // goes on at `operand` as well
    call     // matches the rule that starts at `operand`
  };
  Kind kind = Kind::dead;
  uint8_t first = 0;
  uint8_t last = 0;
  uint32_t next = 0;
  uint32_t operand = 0;
};

// Whatever has been read can be completed, so a mask never leads into a dead end.
struct Program {
  std::vector<Instruction> code;
  uint32_t start = 0;
};

// Refuses a grammar that is too large or that matches nothing.
Program compile(const Grammar& grammar);

}  // namespace spillway::grammar
