#include "text/reply_parser.hpp"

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

ReplyParser::ReplyParser(ReplyFormat format) : expects_space_(format.starts_with_space) {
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
  while (reader_->read(pending_, last, reply)) continue;
  // A marker that meant nothing where it stood is text.
  std::erase(reply.reasoning, token_mark);
  std::erase(reply.content, token_mark);
  return reply;
}

}  // namespace spillway
