// GLM: <tool_call>f<arg_key>key</arg_key><arg_value>value</arg_value></tool_call>
#include <nlohmann/json.hpp>
#include <utility>

#include "text/dialects/call_text.hpp"
#include "text/dialects/families.hpp"
#include "text/dialects/unfinished_call.hpp"
#include "text/marked_text.hpp"

namespace spillway {
namespace {

std::vector<ToolCall> read_glm_call(std::string_view text, CallEnd end, const ReplyFormat& format) {
  // Only a marker shows that there are no more arguments.
  if (end == CallEnd::nothing) return {};
  const std::string key_open = format.marker("<arg_key>");
  const std::string value_open = format.marker("<arg_value>");
  const std::string value_close = format.marker("</arg_value>");
  const size_t name_end = std::min(text.find(key_open), text.size());
  const std::string_view name = trimmed(text.substr(0, name_end));
  // A name alone is a whole call, and so would be any other words.
  if (name_end == text.size() && !format.offers(name)) return {};
  text.remove_prefix(name_end);
  const ValueSchema schema(format.function(name));
  Json arguments = Json::object();
  while (take(text, key_open)) {
    const auto key = take_field(text, format.marker("</arg_key>"), value_open);
    if (!key) return {};
    take(text, value_open);
    auto value = take_field(text, value_close, key_open);
    if (!value && end != CallEnd::certain) return {};
    if (!value) value = without_last_break(std::exchange(text, {}));
    const std::string parameter = unmarked(trimmed(*key));
    arguments[parameter] = typed_value(schema.property(parameter).types(), *value);
  }
  return listed(trimmed(text).empty() ? call_of(name, arguments) : std::nullopt);
}

std::string close_glm_call(std::string_view text, const ReplyFormat& format) {
  const std::string key_open = format.marker("<arg_key>");
  const std::string value_close = format.marker("</arg_value>");
  const Json& function = format.function(trimmed(text.substr(0, text.find(key_open))));
  std::string_view value = text.substr(std::min(text.rfind(key_open), text.size()));
  if (!take(value, key_open)) return {};
  const auto key = take_until(value, format.marker("</arg_key>"));
  if (!key || !take(value, format.marker("<arg_value>"))) return {};
  const std::string before(text.substr(0, text.size() - value.size()));
  const std::string ends[] = {value_close, key_open};
  const JsonTypes types = ValueSchema(function).property(unmarked(trimmed(*key))).types();
  const std::string closed = close_argument(types, value, ends);
  return closed.empty() ? "" : before + closed + value_close;
}

}  // namespace

Dialect glm_dialect(TemplateSource source) {
  Dialect dialect = {.family = Dialect::Family::glm,
                     .think_padding = "",
                     .call_open = "<tool_call>",
                     .call_close = "</tool_call>",
                     .read_calls = read_glm_call,
                     .close_call = close_glm_call};
  // The templates take any other word for the greatest.
  if (source.mentions("reasoning_effort")) dialect.efforts = {"high", "max"};
  if (source.mentions("'low'")) dialect.efforts = {"low", "high", "max"};
  return dialect;
}

}  // namespace spillway
