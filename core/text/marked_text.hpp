// Marked text is an answer's text with one byte before each marker that the model wrote as a token.
// No UTF-8 has that byte, so the same characters from ordinary tokens cannot pass for a marker.
#pragma once

#include <span>
#include <string>
#include <string_view>

namespace spillway {

inline constexpr char token_mark = '\xFF';
inline constexpr std::string_view white_space = " \t\r\n";

std::string unmarked(std::string_view text);

// The length of the longest end of `text` that is a start, but not all, of `marker`.
size_t partial_match(std::string_view text, std::string_view marker);

struct FoundMarker {
  size_t at = 0;            // with none found, where one may yet start; else the size of the text
  std::string_view marker;  // empty if none is found
};

// The first of `markers`, in a text that may go on unless it is `complete`.
FoundMarker find_marker(std::string_view text, std::span<const std::string> markers, bool complete);

}  // namespace spillway
