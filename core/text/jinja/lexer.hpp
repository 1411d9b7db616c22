#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace spillway::jinja {

struct Lexeme {
  enum class Kind { text, output, statement, end_of_tag, name, number, string, symbol, end };
  Kind kind = Kind::end;
  std::string text;  // with the escapes of a string resolved
  size_t line = 0;
};

// With trim_blocks and lstrip_blocks, as transformers sets them. The last lexeme is `end`.
// Keeps `line` at the place that is being read, for error messages.
std::vector<Lexeme> lex(std::string_view source, size_t& line);

}  // namespace spillway::jinja
