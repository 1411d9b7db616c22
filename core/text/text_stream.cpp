#include "text/text_stream.hpp"

#include <algorithm>

#include "text/utf8.hpp"

namespace spillway {

size_t partial_match(std::string_view text, std::string_view marker) {
  size_t length = std::min(text.size(), marker.size() - 1);
  while (length > 0 && !text.ends_with(marker.substr(0, length))) --length;
  return length;
}

TextStream::TextStream(std::vector<std::string> stops) : stops_(std::move(stops)) {
  std::erase(stops_, "");
  // Valid stop strings can only match at the edges of characters.
  for (std::string& stop : stops_) stop = repair_utf8(stop);
}

std::string TextStream::push(std::string_view piece) {
  if (stopped_) return {};
  unfinished_ += piece;
  std::string_view rest = unfinished_;
  while (!rest.empty()) {
    const Utf8Character next = first_character(rest);
    if (next.state == Utf8Character::State::unfinished) break;
    held_ += next.whole() ? rest.substr(0, next.bytes) : replacement_character;
    rest.remove_prefix(next.bytes);
  }
  unfinished_.erase(0, unfinished_.size() - rest.size());
  return release(false);
}

std::string TextStream::finish() {
  if (stopped_) return {};
  held_ += repair_utf8(unfinished_);
  unfinished_.clear();
  return release(true);
}

std::string TextStream::release(bool last) {
  size_t end = std::string::npos;
  for (const std::string& stop : stops_) end = std::min(end, held_.find(stop));
  stopped_ = end != std::string::npos;
  if (!stopped_ && !last) {
    for (const std::string& stop : stops_) {
      end = std::min(end, held_.size() - partial_match(held_, stop));
    }
  }
  std::string released = held_.substr(0, end);
  held_.erase(0, end);
  return released;
}

}  // namespace spillway
