// Qwen: <tool_call> holds {"name": "f", "arguments": {...}}, or in Qwen3-Coder and Qwen3.5
//
//   <function=f>\n<parameter=key>\nvalue\n</parameter>\n</function>
#include <fmt/core.h>

#include <nlohmann/json.hpp>
#include <utility>

#include "text/dialects/call_text.hpp"
#include "text/dialects/families.hpp"
#include "text/dialects/unfinished_call.hpp"
#include "text/marked_text.hpp"

namespace spillway {
namespace {

constexpr std::string_view function_open = "<function=";
constexpr std::string_view parameter_open = "<parameter=";

// Takes </name>, which models also write as </name/>.
bool take_closing(std::string_view& text, std::string_view name) {
  std::string_view rest = text;
  if (!take(rest, "</") || !take(rest, name) || !(take(rest, ">") || take(rest, "/>")))
    return false;
  text = rest;
  return true;
}

// Reads one <function=...>. Nothing is escaped, so a value ends only where the call goes on as it
// should, or where no other reading is left.
class FunctionReader {
 public:
  FunctionReader(std::string_view& text, CallEnd end, const ReplyFormat& format)
      : text_(text),
        end_(end),
        name_(take_until(text, ">").value_or("")),
        function_(format.function(trimmed(name_))) {}

  std::optional<ToolCall> read() {
    while (take(text_, parameter_open)) {
      const std::string key = unmarked(trimmed(take_until(text_, ">").value_or("")));
      arguments_[key] = nullptr;
      std::optional<std::string_view> value = take_value();
      if (!value) return std::nullopt;
      if (value->starts_with('\n')) value->remove_prefix(1);
      arguments_[key] = typed_argument(function_, key, without_last_break(*value));
    }
    if (!ends_function(text_, /*closed=*/true)) return std::nullopt;
    take_closing(text_, "function");
    return call_of(name_, arguments_);
  }

 private:
  std::optional<std::string_view> take_value() {
    for (size_t at = 0; (at = text_.find('<', at)) != std::string_view::npos; ++at) {
      std::string_view rest = text_.substr(at);
      const bool closed = take_closing(rest, "parameter");
      if (starts_parameter(rest, closed) || ends_function(rest, closed)) {
        return std::exchange(text_, rest).substr(0, at);
      }
    }
    if (end_ != CallEnd::certain) return std::nullopt;
    return std::exchange(text_, {});
  }

  // After a value that is not `closed`, only one that the function has and that comes just once.
  bool starts_parameter(std::string_view rest, bool closed) const {
    if (!take(rest, parameter_open)) return false;
    if (closed) return true;
    const std::string key(take_until(rest, ">").value_or(""));
    return member(member(function_, "parameters"), "properties").contains(key) &&
           !arguments_.contains(key) &&
           !take_until(rest, fmt::format("{}{}>", parameter_open, key));
  }

  bool ends_function(std::string_view rest, bool closed) const {
    if (!take_closing(rest, "function")) {
      return closed && trimmed(rest).empty() && end_ != CallEnd::nothing;
    }
    if (trimmed(rest).empty()) return closed || end_ == CallEnd::certain;
    return closed && take(rest, function_open);
  }

  std::string_view& text_;
  CallEnd end_;
  std::string_view name_;
  const Json& function_;
  Json arguments_ = Json::object();
};

std::vector<ToolCall> read_qwen_calls(std::string_view text, CallEnd end,
                                      const ReplyFormat& format) {
  if (!trimmed(text).starts_with(function_open)) {
    const auto read = [](std::string_view json) { return described_call(mended_json_in(json)); };
    return listed(read_with_last_brace(text, end, read));
  }
  std::vector<ToolCall> calls;
  while (take(text, function_open)) {
    std::optional<ToolCall> call = FunctionReader(text, end, format).read();
    if (!call) return {};
    calls.push_back(std::move(*call));
  }
  return calls;
}

std::string close_qwen_call(std::string_view text, const ReplyFormat& format) {
  std::string_view head = text;
  if (!take(head, function_open)) return close_json(text);
  const Json& function = format.function(trimmed(take_until(head, ">").value_or("")));
  std::string_view value = text.substr(std::min(text.rfind(parameter_open), text.size()));
  if (!take(value, parameter_open)) return {};
  const auto key = take_until(value, ">");
  if (!key) return {};
  const std::string_view before = text.substr(0, text.size() - value.size());
  const std::string ends[] = {"</parameter", "</function", std::string(parameter_open)};
  const std::string closed = close_argument(function, unmarked(trimmed(*key)), value, ends);
  return closed.empty() ? "" : fmt::format("{}{}</parameter></function>", before, closed);
}

}  // namespace

Dialect qwen_dialect() {
  return {.call_open = "<tool_call>",
          .call_close = "</tool_call>",
          .call_start = function_open,
          .read_calls = read_qwen_calls,
          .close_call = close_qwen_call};
}

}  // namespace spillway
