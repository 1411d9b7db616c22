#include "text/reply_parser.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "text/marked_text.hpp"
#include "text/reply_reader.hpp"

namespace spillway {

std::string ReplyFormat::marker(std::string_view spelling) const {
  const std::string text(spelling);
  return marker_tokens.contains(text) ? token_mark + text : text;
}

const Json& ReplyFormat::function(std::string_view name) const {
  static const Json none;
  for (const Json& tool : tools ? *tools : none) {
    if (member(member(tool, "function"), "name") == name) return member(tool, "function");
  }
  return none;
}

bool ReplyFormat::offers(std::string_view name) const { return !function(name).is_null(); }

ReplyParts& ReplyParts::operator+=(const ReplyParts& more) {
  reasoning += more.reasoning;
  content += more.content;
  calls.insert(calls.end(), more.calls.begin(), more.calls.end());
  return *this;
}

ReplyParser::ReplyParser(ReplyFormat format)
    : expects_space_(format.starts_with_space),
      has_stops_(!format.stops.empty()),
      content_(std::move(format.stops)) {
  const bool tags = format.dialect.layout == Dialect::Layout::tags;
  reader_ = (tags ? make_tag_reader : make_channel_reader)(std::move(format));
}

ReplyParser::ReplyParser(ReplyParser&&) noexcept = default;
ReplyParser& ReplyParser::operator=(ReplyParser&&) noexcept = default;
ReplyParser::~ReplyParser() = default;

ReplyParts ReplyParser::push(std::string_view text, bool last) {
  if (!text.empty() && std::exchange(expects_space_, false) && text[0] == ' ') {
    text.remove_prefix(1);
  }
  pending_ += text;
  ReplyParts reply;
  for (bool more = true; more && !stopped();) {
    ReplyParts step;
    more = reader_->read(pending_, last, step);
    // A marker that meant nothing where it stood is text.
    std::erase(step.reasoning, token_mark);
    std::erase(step.content, token_mark);
    if (has_stops_) {
      held_content_ += step.content.size();
      step.content = content_.push(step.content);
      if (last && !more) step.content += content_.finish();
      held_content_ -= step.content.size();
    }
    reply += step;
  }
  if (last && !stopped()) pending_.clear();
  return reply;
}

size_t ReplyParser::withheld_bytes() const {
  if (!has_stops_) return 0;
  return held_content_ + pending_.size() - std::ranges::count(pending_, token_mark);
}

}  // namespace spillway
