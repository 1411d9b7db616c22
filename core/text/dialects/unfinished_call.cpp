#include "text/dialects/unfinished_call.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "text/dialects/call_text.hpp"
#include "text/marked_text.hpp"

namespace spillway {
namespace {

// A whole value, of a type that is not yet known.
constexpr std::string_view unwritten_value = "\"\uFDD1\"";

// Of the escape at the start of `text`. The two halves of a surrogate pair count as one.
size_t escape_bytes(std::string_view text) {
  if (!text.starts_with("\\u")) return 2;
  const bool high = text.size() > 3 && (text[2] == 'd' || text[2] == 'D') &&
                    std::string_view("89abAB").find(text[3]) != std::string_view::npos;
  return high ? 12 : 6;
}

// The last place in unfinished JSON that is within a string value, or where a value starts.
struct OpenValue {
  size_t at = 0;  // 0 if there is none
  bool in_string = false;
  std::string closers;
};

OpenValue last_open_value(std::string_view text) {
  OpenValue last;
  std::string closers;
  bool expects_value = false;
  for (size_t at = trimmed(text).starts_with('[') ? 0 : text.find('{'); at < text.size(); ++at) {
    const char next = text[at];
    if (next == '"') {
      for (++at; at < text.size() && text[at] != '"';) {
        const size_t bytes = text[at] == '\\' ? escape_bytes(text.substr(at)) : 1;
        if (at + bytes > text.size()) break;
        at += bytes;
      }
      if (expects_value) last = {at, true, closers};
      if (at == text.size() || text[at] != '"') break;
    } else if (!track_brackets(next, closers)) {
      return {};
    }
    if (white_space.find(next) != std::string_view::npos) continue;
    expects_value = next == ':' || next == '[' || (next == ',' && closers.starts_with(']'));
    // A comma may turn out to be a spare one, so the place after it is not certain.
    if (expects_value && next != ',') last = {at + 1, false, closers};
  }
  return last;
}

bool may_become_literal(std::string_view text) {
  if (text.find_first_not_of("0123456789+-.eE") == std::string_view::npos) return true;
  for (const std::string_view word : {"true", "false", "null", "True", "False", "None"}) {
    if (word.starts_with(text)) return true;
  }
  return false;
}

}  // namespace

bool track_brackets(char next, std::string& closers) {
  if (next == '{' || next == '[') closers.insert(0, 1, next == '{' ? '}' : ']');
  if (next == '}' || next == ']') closers.erase(0, 1);
  return closers.size() <= max_json_depth;
}

std::string close_json(std::string_view text) {
  const OpenValue open = last_open_value(text);
  if (open.at == 0) return {};
  std::string closed(text.substr(0, open.at));
  open.in_string ? closed.append(unwritten_text).append("\"") : closed.append(unwritten_value);
  return closed + open.closers;
}

std::string close_json_call(std::string_view text, const ReplyFormat& /*format*/) {
  return close_json(text);
}

std::string close_argument(const JsonTypes& types, std::string_view text,
                           std::span<const std::string> ends) {
  text = without_last_break(text.substr(0, find_marker(text, ends, false).at));
  const std::string_view start = trimmed(text);
  const bool takes_text = types.contains("string");
  if (start.starts_with('{') || start.starts_with('[')) {
    if (!takes_text || types.contains(start[0] == '{' ? "object" : "array")) {
      std::string closed = close_json(text);
      return json_in(closed).is_discarded() ? "" : closed;
    }
  } else if (start.starts_with('"')
                 ? !takes_text
                 : may_become_literal(start) && !(takes_text && types.size() == 1)) {
    return {};
  }
  return std::string(text).append(unwritten_text);
}

std::vector<ToolCall> up_to_unwritten(std::vector<ToolCall> calls, const ReplyFormat& format) {
  const auto offered = [&](const ToolCall& call) { return format.offers(call.name); };
  if (calls.empty() || !std::ranges::all_of(calls, offered)) return {};
  std::string& arguments = calls.back().arguments;
  const size_t end = std::min(arguments.find(unwritten_text), arguments.find(unwritten_value));
  if (end == std::string::npos) return {};
  arguments.erase(end);
  return calls;
}

std::optional<std::string> rest_of_arguments(std::string_view start, std::string_view whole) {
  if (whole.starts_with(start)) return std::string(whole.substr(start.size()));
  // A value has turned out otherwise, as when the model gives a parameter twice. Of equal keys the
  // last counts, so all are said again.
  const OpenValue open = last_open_value(start);
  if (open.closers.empty()) return std::nullopt;
  std::string rest = open.in_string ? "\"" : "null";
  rest.append(open.closers, 0, open.closers.size() - 1).append(",").append(whole.substr(1));
  const Json joined = json_in(std::string(start) + rest);
  if (!joined.is_object() || joined.size() != json_in(whole).size()) return std::nullopt;
  return rest;
}

}  // namespace spillway
