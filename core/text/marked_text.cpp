#include "text/marked_text.hpp"

#include <algorithm>

namespace spillway {

std::string unmarked(std::string_view text) {
  std::string plain(text);
  std::erase(plain, token_mark);
  return plain;
}

size_t partial_match(std::string_view text, std::string_view marker) {
  size_t length = std::min(text.size(), marker.size() - 1);
  while (length > 0 && !text.ends_with(marker.substr(0, length))) --length;
  return length;
}

FoundMarker find_marker(std::string_view text, std::span<const std::string> markers,
                        bool complete) {
  FoundMarker first{.at = text.size()};
  for (const std::string& marker : markers) {
    if (const size_t at = text.find(marker); at < first.at) first = {at, marker};
  }
  if (complete || !first.marker.empty()) return first;
  for (const std::string& marker : markers) {
    first.at = std::min(first.at, text.size() - partial_match(text, marker));
  }
  return first;
}

}  // namespace spillway
