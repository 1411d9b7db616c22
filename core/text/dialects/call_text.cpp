#include "text/dialects/call_text.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.hpp"
#include "text/marked_text.hpp"

namespace spillway {

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(white_space), text.size()));
  return text.substr(0, text.find_last_not_of(white_space) + 1);
}

std::string_view without_last_break(std::string_view text) {
  if (text.ends_with('\n')) text.remove_suffix(1);
  return text;
}

bool take(std::string_view& text, std::string_view word) {
  const size_t start = std::min(text.find_first_not_of(white_space), text.size());
  if (!text.substr(start).starts_with(word)) return false;
  text.remove_prefix(start + word.size());
  return true;
}

std::optional<std::string_view> take_until(std::string_view& text, std::string_view end) {
  const size_t at = text.find(end);
  if (at == std::string_view::npos) return std::nullopt;
  const std::string_view before = text.substr(0, at);
  text.remove_prefix(at + end.size());
  return before;
}

std::optional<std::string_view> take_until_last(std::string_view& text, std::string_view end) {
  const size_t at = text.rfind(end);
  if (at == std::string_view::npos) return std::nullopt;
  return std::exchange(text, text.substr(at + end.size())).substr(0, at);
}

std::optional<std::string_view> take_field(std::string_view& text, std::string_view close,
                                           std::string_view next) {
  const size_t early = text.substr(0, text.find(close)).find(next);
  if (early == std::string_view::npos) return take_until(text, close);
  return without_last_break(std::exchange(text, text.substr(early)).substr(0, early));
}

int64_t unclosed(std::string_view text, std::string_view open, std::string_view close) {
  int64_t count = 0;
  for (std::string_view rest = text; take_until(rest, open);) ++count;
  for (std::string_view rest = text; take_until(rest, close);) --count;
  return count;
}

bool ends_in_quoted_call(std::string_view text, const ReplyFormat& format) {
  const Dialect& dialect = format.dialect;
  return unclosed(text, format.marker(dialect.call_open), format.marker(dialect.call_close)) > 0;
}

Json json_in(std::string_view text) {
  try {
    return parse_json(unmarked(text), "a tool call");
  } catch (const Failure&) {
    return Json::value_t::discarded;
  }
}

Json mended_json_in(std::string_view text) {
  std::string json;
  bool quoted = false;
  int depth = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    const char next = text[at];
    if (quoted && static_cast<uint8_t>(next) < ' ') {
      json += fmt::format("\\u{:04x}", static_cast<int>(next));
      continue;
    }
    if (!quoted && (next == '{' || next == '[')) ++depth;
    if (!quoted && (next == '}' || next == ']')) {
      if (--depth < 0) continue;
      const size_t last = json.find_last_not_of(white_space);
      if (json[last] == ',') json.erase(last);
    }
    json += next;
    if (next == '"') quoted = !quoted;
    if (next == '\\' && at + 1 < text.size()) json += text[++at];
  }
  return json_in(json);
}

Json literal_in(std::string_view text) {
  text = trimmed(text);
  return json_in(text == "True"    ? "true"
                 : text == "False" ? "false"
                 : text == "None"  ? "null"
                                   : text);
}

std::optional<ToolCall> call_of(std::string_view name, const Json& arguments) {
  name = trimmed(name);
  if (name.empty() || name.find_first_of("\n{\"<\xFF") != std::string_view::npos ||
      !arguments.is_object()) {
    return std::nullopt;
  }
  return ToolCall{std::string(name), json_text(arguments)};
}

std::optional<ToolCall> call_with_json(std::string_view name, std::string_view arguments) {
  return call_of(name, mended_json_in(arguments));
}

std::optional<ToolCall> described_call(const Json& call) {
  const Json& name = member(call, "name");
  Json arguments = member(call, call.contains("arguments") ? "arguments" : "parameters");
  if (arguments.is_null()) arguments = Json::object();
  if (arguments.is_string()) arguments = mended_json_in(arguments.get<std::string>());
  return name.is_string() ? call_of(name.get<std::string>(), arguments) : std::nullopt;
}

std::optional<ToolCall> read_with_last_brace(
    std::string_view text, CallEnd end,
    const std::function<std::optional<ToolCall>(std::string_view)>& read) {
  std::optional<ToolCall> call = read(text);
  if (call || end != CallEnd::certain || !(call = read(std::string(text) + "}"))) return call;
  const Json arguments = json_in(call->arguments);
  const auto nests = [](const Json& value) { return value.is_object(); };
  return std::any_of(arguments.begin(), arguments.end(), nests) ? std::nullopt : call;
}

std::vector<ToolCall> listed(std::optional<ToolCall> call) {
  return call ? std::vector{std::move(*call)} : std::vector<ToolCall>();
}

}  // namespace spillway
