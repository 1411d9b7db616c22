#include "text/reply_parser.hpp"

#include <nlohmann/json.hpp>
#include <utility>

#include "host/error.hpp"
#include "text/json.hpp"
#include "text/text_stream.hpp"

namespace spillway {
namespace {

constexpr std::string_view think_tag = "<think>";
constexpr std::string_view call_tag = "<tool_call>";
constexpr std::string_view call_end_tag = "</tool_call>";
constexpr std::string_view white_space = " \t\r\n";
constexpr size_t nowhere = std::string::npos;

std::optional<Json> json_if_valid(std::string_view text) {
  try {
    return parse_json(text, "a tool call");
  } catch (const Failure&) {
    return std::nullopt;
  }
}

// {"name": "f", "arguments": {...}}, where Llama says "parameters".
std::optional<ToolCall> json_call(std::string_view text) {
  const Json call = json_if_valid(text).value_or(Json());
  const Json& name = member(call, "name");
  Json arguments = member(call, call.contains("arguments") ? "arguments" : "parameters");
  if (arguments.is_null()) arguments = Json::object();
  if (arguments.is_string())
    arguments = json_if_valid(arguments.get<std::string>()).value_or(Json());
  if (!name.is_string() || !arguments.is_object()) return std::nullopt;
  return ToolCall{name.get<std::string>(), json_text(arguments)};
}

// Takes the text between `open` and `close`, if `text` starts with such a pair.
std::optional<std::string_view> take_enclosed(std::string_view& text, std::string_view open,
                                              std::string_view close) {
  const size_t start = open.empty() ? 0 : text.find_first_not_of(white_space);
  if (start == nowhere || !text.substr(start).starts_with(open)) return std::nullopt;
  const size_t end = text.find(close, start + open.size());
  if (end == nowhere) return std::nullopt;
  const std::string_view inside = text.substr(0, end).substr(start + open.size());
  text.remove_prefix(end + close.size());
  return inside;
}

// <function=f> <parameter=p>\nvalue\n</parameter> </function>, where only the schema tells the
// string "1" from the number.
std::optional<ToolCall> markup_call(std::string_view text, const ReplyFormat& format) {
  const auto name = take_enclosed(text, "<function=", ">");
  if (!name) return std::nullopt;
  const auto tool = format.tools.find(std::string(*name));
  Json arguments = Json::object();
  while (const auto parameter = take_enclosed(text, "<parameter=", ">")) {
    auto value = take_enclosed(text, "", "</parameter>");
    if (!value) return std::nullopt;
    if (value->starts_with('\n')) value->remove_prefix(1);
    if (value->ends_with('\n')) value->remove_suffix(1);
    const std::string key(*parameter);
    const bool is_text = tool != format.tools.end() && tool->second.contains(key);
    // The template shows earlier calls with Python's spelling, and the model follows it.
    const std::string_view json = value == "True" ? "true" : value == "False" ? "false" : *value;
    arguments[key] = (is_text ? std::nullopt : json_if_valid(json)).value_or(Json(*value));
  }
  if (!take_enclosed(text, "</function", ">")) return std::nullopt;
  return ToolCall{std::string(*name), json_text(arguments)};
}

// One object, or several between semicolons. With no tag to go by, only an offered name counts.
std::vector<ToolCall> bare_calls(std::string_view text, const ReplyFormat& format) {
  std::vector<ToolCall> calls;
  size_t start = 0;
  for (size_t end = 0; end <= text.size(); ++end) {
    if (end < text.size() && text[end] != ';') continue;
    const auto call = json_call(text.substr(start, end - start));
    if (!call || !format.tools.contains(call->name)) continue;
    calls.push_back(*call);
    start = end + 1;
  }
  if (text.find_first_not_of(white_space, start) != nowhere) calls.clear();
  return calls;
}

}  // namespace

ReplyParts& ReplyParts::operator+=(const ReplyParts& more) {
  reasoning += more.reasoning;
  content += more.content;
  calls.insert(calls.end(), more.calls.begin(), more.calls.end());
  return *this;
}

ReplyParser::ReplyParser(ReplyFormat format)
    : format_(std::move(format)),
      state_(format_.starts_thinking ? State::reasoning : State::opening),
      after_tag_(format_.starts_thinking) {}

ReplyParts ReplyParser::push(std::string_view text) {
  if (!text.empty() && std::exchange(format_.starts_with_space, false) && text[0] == ' ') {
    text.remove_prefix(1);
  }
  pending_ += text;
  return advance(false);
}

ReplyParts ReplyParser::finish() { return advance(true); }

ReplyParts ReplyParser::advance(bool last) {
  ReplyParts reply;
  for (;;) {
    switch (state_) {
      case State::opening:
        if (!read_opening(last)) return reply;
        break;
      case State::reasoning:
        if (!read_until("</think>", last, reply.reasoning)) return reply;
        state_ = State::opening;
        break;
      case State::content: {
        const bool tagged = format_.calls == ReplyFormat::Calls::tagged;
        if (!read_until(tagged ? call_tag : "", last, reply.content)) return reply;
        state_ = State::tagged_call;
        break;
      }
      case State::tagged_call:
        if (!read_tagged_call(last, reply)) return reply;
        break;
      case State::bare_call:
        if (!last) return reply;
        reply.calls = bare_calls(pending_, format_);
        if (!reply.calls.empty()) pending_.clear();
        state_ = State::content;
        break;
    }
  }
}

bool ReplyParser::read_opening(bool last) {
  const size_t start = std::min(pending_.find_first_not_of(white_space), pending_.size());
  const std::string_view text = std::string_view(pending_).substr(start);
  if (text.starts_with(think_tag)) {
    pending_.erase(0, start + think_tag.size());
    after_tag_ = true;
    state_ = State::reasoning;
    return true;
  }
  if (!last && think_tag.starts_with(text)) return false;
  const bool call = format_.calls == ReplyFormat::Calls::bare_json && text.starts_with('{');
  state_ = call ? State::bare_call : State::content;
  return true;
}

// With no tag, it reads to the end.
bool ReplyParser::read_until(std::string_view tag, bool last, std::string& out) {
  if (after_tag_) pending_.erase(0, pending_.find_first_not_of('\n'));
  after_tag_ = after_tag_ && pending_.empty();

  const size_t found = tag.empty() ? nowhere : pending_.find(tag);
  size_t end = pending_.size();
  if (found != nowhere || (!last && !tag.empty())) {
    end = found != nowhere ? found : end - partial_match(pending_, tag);
    while (end > 0 && pending_[end - 1] == '\n') --end;
  }
  out.append(pending_, 0, end);
  // A call keeps its tag and the line breaks before it, in case it turns out to be content.
  const bool closes = found != nowhere && tag != call_tag;
  pending_.erase(0, closes ? found + tag.size() : end);
  after_tag_ = after_tag_ || closes;
  return found != nowhere;
}

bool ReplyParser::read_tagged_call(bool last, ReplyParts& reply) {
  const size_t start = pending_.find(call_tag) + call_tag.size();
  // The closing tag may also be inside one of the call's strings, or missing at the very end.
  for (size_t end = start; end < pending_.size();) {
    end = pending_.find(call_end_tag, end + 1);
    if (end == nowhere && !last) return false;
    const std::string_view inside = std::string_view(pending_).substr(0, end).substr(start);
    auto call = json_call(inside);
    if (!call) call = markup_call(inside, format_);
    if (!call) continue;
    reply.calls.push_back(*call);
    pending_.erase(0, end == nowhere ? end : end + call_end_tag.size());
    after_tag_ = true;
    state_ = State::content;
    return true;
  }
  if (!last) return false;
  reply.content.append(pending_, 0, start);
  pending_.erase(0, start);
  state_ = State::content;
  return true;
}

}  // namespace spillway
