#include "text/composition.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <cstdlib>
#include <memory>

#include "base/error.hpp"
#include "text/utf8.hpp"

namespace spillway {
namespace {

// utf8proc sorts a run of combining marks in quadratic time, so it gets a slice at a time. Only a
// run of more than 256 bytes of marks, which no language has, is cut in the middle.
constexpr size_t usual_slice_bytes = 256;
constexpr size_t longest_slice_bytes = 512;

// Marks do, and Hangul's vowels and final consonants.
bool may_join_the_one_before(char32_t code) {
  const utf8proc_category_t category = utf8proc_category(static_cast<int32_t>(code));
  return category == UTF8PROC_CATEGORY_MN || category == UTF8PROC_CATEGORY_MC ||
         (code >= 0x1160 && code <= 0x11FF);
}

// Empty if the text does not start with a character.
std::string_view first_slice(std::string_view text) {
  size_t end = 0;
  while (end < std::min(text.size(), longest_slice_bytes)) {
    const Utf8Character next = first_character(text.substr(end));
    if (!next.whole() || (end >= usual_slice_bytes && !may_join_the_one_before(next.code))) break;
    end += next.bytes;
  }
  return text.substr(0, end);
}

void append_composed(std::string& text, std::string_view slice) {
  uint8_t* mapped = nullptr;
  const auto bytes =
      utf8proc_map(reinterpret_cast<const uint8_t*>(slice.data()), std::ssize(slice), &mapped,
                   static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE));
  const std::unique_ptr<uint8_t, void (*)(void*)> owner(mapped, std::free);
  if (bytes < 0) fail("cannot normalise the text: {}", utf8proc_errmsg(bytes));
  text.append(reinterpret_cast<const char*>(mapped), bytes);
}

}  // namespace

std::string composed(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    std::string_view slice = first_slice(text);
    // Nothing below U+0300, whose first byte is 0xCC, ever changes.
    if (std::ranges::any_of(slice, [](uint8_t byte) { return byte >= 0xCC; })) {
      append_composed(result, slice);
    } else {
      if (slice.empty()) slice = text.substr(0, 1);
      result += slice;
    }
    text.remove_prefix(slice.size());
  }
  return result;
}

}  // namespace spillway
