#include "text/text_stream.hpp"

#include <algorithm>

#include "text/marked_text.hpp"
#include "text/utf8.hpp"

namespace spillway {

TextStream::TextStream(std::vector<std::string> stops) : stops_(std::move(stops)) {
  std::erase(stops_, "");
  // Valid stop strings can only match at the edges of characters.
  for (std::string& stop : stops_) stop = repair_utf8(stop);
}

std::string TextStream::push(std::string_view piece, bool is_marker) {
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
  if (is_marker) markers_.push_back(held_.size() - piece.size());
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
  const size_t bytes = released.size();
  for (size_t index = markers_.size(); index-- > 0;) {
    if (markers_[index] < bytes) released.insert(markers_[index], 1, token_mark);
  }
  std::erase_if(markers_, [bytes](size_t at) { return at < bytes; });
  for (size_t& at : markers_) at -= bytes;
  return released;
}

}  // namespace spillway
