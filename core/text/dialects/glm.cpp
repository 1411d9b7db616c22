// GLM: <tool_call>f<arg_key>key</arg_key><arg_value>value</arg_value></tool_call>
#include <nlohmann/json.hpp>

#include "text/dialects/call_text.hpp"
#include "text/dialects/families.hpp"
#include "text/marked_text.hpp"

namespace spillway {
namespace {

std::vector<ToolCall> read_glm_call(std::string_view text, const ReplyFormat& format) {
  const std::string key_open = format.marker("<arg_key>");
  const size_t name_end = std::min(text.find(key_open), text.size());
  const std::string_view name = trimmed(text.substr(0, name_end));
  // A name alone is a whole call, and so would be any other words.
  if (name_end == text.size() && !format.offers(name)) return {};
  text.remove_prefix(name_end);
  Json arguments = Json::object();
  while (take(text, key_open)) {
    const auto key = take_until(text, format.marker("</arg_key>"));
    if (!key || !take(text, format.marker("<arg_value>"))) return {};
    const auto value = take_until(text, format.marker("</arg_value>"));
    if (!value) return {};
    const std::string parameter = unmarked(trimmed(*key));
    arguments[parameter] = typed_argument(format.function(name), parameter, *value);
  }
  return listed(trimmed(text).empty() ? call_of(name, arguments) : std::nullopt);
}

}  // namespace

Dialect glm_dialect() {
  return {.call_open = "<tool_call>",
          .call_close = "</tool_call>",
          .needs_call_close = true,
          .read_calls = read_glm_call};
}

}  // namespace spillway
