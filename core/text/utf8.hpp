#pragma once

#include <string>
#include <string_view>

namespace spillway {

inline constexpr std::string_view replacement_character = "\xEF\xBF\xBD";

struct Utf8Character {
  enum class State { whole, unfinished, invalid };
  State state = State::whole;
  size_t bytes = 0;  // if not whole, the maximal subpart of section 3.9 of the Unicode Standard
  char32_t code = 0;

  bool whole() const { return state == State::whole; }
};

// `text` is not empty.
Utf8Character first_character(std::string_view text);

// The length of the longest start of `text` that is valid.
size_t valid_utf8_bytes(std::string_view text);

// With U+FFFD for whatever is not valid.
std::string repair_utf8(std::string_view text);

void append_utf8(std::string& text, char32_t code);

}  // namespace spillway
