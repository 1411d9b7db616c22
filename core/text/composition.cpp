#include "text/composition.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <vector>

#include "base/error.hpp"
#include "text/utf8.hpp"

namespace spillway {
namespace {

constexpr auto form_c = static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE);

int combining_class(int32_t code) { return utf8proc_get_property(code)->combining_class; }

// Not through utf8proc_map, which sorts a run of combining marks in quadratic time.
void append_composed(std::string& text, std::string_view unit) {
  std::vector<int32_t> codes;
  while (!unit.empty()) {
    const Utf8Character next = first_character(unit);
    std::array<int32_t, 4> parts{};  // the longest canonical decomposition
    const auto count = utf8proc_decompose_char(static_cast<int32_t>(next.code), parts.data(),
                                               parts.size(), form_c, nullptr);
    if (count < 0 || count > std::ssize(parts))
      fail("cannot decompose U+{:04X}.", uint32_t{next.code});
    codes.insert(codes.end(), parts.begin(), parts.begin() + count);
    unit.remove_prefix(next.bytes);
  }
  for (auto marks = codes.begin(); marks != codes.end();) {
    const auto end = std::ranges::find(marks, codes.end(), 0, combining_class);
    if (end - marks > 1) std::ranges::stable_sort(marks, end, {}, combining_class);
    marks = end == marks ? end + 1 : end;
  }
  const auto count = utf8proc_normalize_utf32(codes.data(), std::ssize(codes), form_c);
  if (count < 0) fail("cannot normalise the text: {}", utf8proc_errmsg(count));
  codes.resize(count);
  for (const int32_t code : codes) append_utf8(text, code);
}

}  // namespace

std::string_view first_composition_unit(std::string_view text) {
  const Utf8Character first = first_character(text);
  size_t end = first.bytes;
  while (first.whole() && end < text.size()) {
    const Utf8Character next = first_character(text.substr(end));
    // Nothing below U+0300 joins what is before it.
    if (!next.whole() || next.code < 0x300) break;
    end += next.bytes;
  }
  return text.substr(0, end);
}

std::string composed(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const std::string_view unit = first_composition_unit(text);
    const Utf8Character first = first_character(unit);
    if (!first.whole() || (first.code < 0x300 && first.bytes == unit.size())) {
      result += unit;
    } else {
      append_composed(result, unit);
    }
    text.remove_prefix(unit.size());
  }
  return result;
}

}  // namespace spillway
