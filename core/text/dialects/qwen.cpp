// Qwen: <tool_call> holds {"name": "f", "arguments": {...}}, or in Qwen3-Coder and Qwen3.5
//
//   <function=f>\n<parameter=key>\nvalue\n</parameter>\n</function>
#include <nlohmann/json.hpp>

#include "text/dialects/call_text.hpp"
#include "text/dialects/families.hpp"
#include "text/marked_text.hpp"

namespace spillway {
namespace {

constexpr std::string_view function_open = "<function=";
constexpr std::string_view function_close = "</function>";
constexpr std::string_view parameter_open = "<parameter=";
constexpr std::string_view parameter_close = "</parameter>";

// Nothing is escaped, so a value ends only where the call goes on as it should.
std::optional<std::string_view> take_parameter_value(std::string_view& text) {
  const std::string_view all = text;
  while (take_until(text, parameter_close)) {
    std::string_view next = text;
    if (!take(next, parameter_open) && trimmed(next) != function_close) continue;
    std::string_view value = all.substr(0, all.size() - text.size() - parameter_close.size());
    if (value.starts_with('\n')) value.remove_prefix(1);
    if (value.ends_with('\n')) value.remove_suffix(1);
    return value;
  }
  return std::nullopt;
}

std::vector<ToolCall> read_qwen_call(std::string_view text, const ReplyFormat& format) {
  if (!take(text, function_open)) return listed(described_call(json_in(text)));
  const std::string_view name = take_until(text, ">").value_or("");
  Json arguments = Json::object();
  while (take(text, parameter_open)) {
    const std::string key = unmarked(take_until(text, ">").value_or(""));
    const auto value = take_parameter_value(text);
    if (!value) return {};
    arguments[key] = typed_argument(format.function(name), key, *value);
  }
  return listed(trimmed(text) == function_close ? call_of(name, arguments) : std::nullopt);
}

}  // namespace

Dialect qwen_dialect() {
  return {.call_open = "<tool_call>",
          .call_close = "</tool_call>",
          .call_start = function_open,
          .read_calls = read_qwen_call};
}

}  // namespace spillway
