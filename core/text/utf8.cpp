#include "text/utf8.hpp"

#include <cstdint>

namespace spillway {

Utf8Character first_character(std::string_view text) {
  using State = Utf8Character::State;
  const auto lead = static_cast<uint8_t>(text[0]);
  if (lead < 0x80) return {State::whole, 1, lead};
  if (lead < 0xC2 || lead > 0xF4) return {State::invalid, 1};

  // Table 3-7 of the Unicode Standard: the second byte rules out overlong forms and surrogates.
  const size_t bytes = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  uint8_t lowest = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  uint8_t highest = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  char32_t code = lead & (0x7FU >> bytes);
  for (size_t at = 1; at < bytes; ++at) {
    if (at == text.size()) return {State::unfinished, at};
    const auto next = static_cast<uint8_t>(text[at]);
    if (next < lowest || next > highest) return {State::invalid, at};
    code = code << 6U | (next & 0x3FU);
    lowest = 0x80;
    highest = 0xBF;
  }
  return {State::whole, bytes, code};
}

size_t valid_utf8_bytes(std::string_view text) {
  size_t valid = 0;
  while (valid < text.size()) {
    const Utf8Character next = first_character(text.substr(valid));
    if (!next.whole()) break;
    valid += next.bytes;
  }
  return valid;
}

std::string repair_utf8(std::string_view text) {
  std::string repaired;
  while (!text.empty()) {
    const Utf8Character next = first_character(text);
    repaired += next.whole() ? text.substr(0, next.bytes) : replacement_character;
    text.remove_prefix(next.bytes);
  }
  return repaired;
}

void append_utf8(std::string& text, char32_t code) {
  if (code < 0x80) {
    text += static_cast<char>(code);
    return;
  }
  unsigned trailing = code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  text += static_cast<char>(0xFF80U >> trailing | code >> (6 * trailing));
  while (trailing-- > 0) text += static_cast<char>(0x80U | (code >> (6 * trailing) & 0x3FU));
}

}  // namespace spillway
