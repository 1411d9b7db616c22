// GLM: <tool_call>f<arg_key>key</arg_key><arg_value>value</arg_value></tool_call>
#include <nlohmann/json.hpp>
#include <utility>

#include "text/dialects/call_text.hpp"
#include "text/dialects/families.hpp"
#include "text/dialects/unfinished_call.hpp"
#include "text/marked_text.hpp"

namespace spillway {
namespace {

// Up to the closing marker that no marker within the value has opened.
std::optional<std::string_view> take_nested_value(std::string_view& text,
                                                  const ReplyFormat& format) {
  const std::string open = format.marker("<arg_value>");
  const std::string close = format.marker("</arg_value>");
  const std::string key_open = format.marker("<arg_key>");
  int64_t depth = 0;
  for (std::string_view rest = text; const auto part = take_until(rest, close); --depth) {
    depth += unclosed(*part, open, close);
    if (depth > 0 || !(trimmed(rest).empty() || trimmed(rest).starts_with(key_open))) continue;
    const size_t bytes = text.size() - rest.size() - close.size();
    return std::exchange(text, rest).substr(0, bytes);
  }
  return std::nullopt;
}

// A discarded value if they are malformed. With `slips`, a value may lack its closing marker.
Json read_arguments(std::string_view text, bool slips, CallEnd end, const ValueSchema& schema,
                    const ReplyFormat& format) {
  const std::string key_open = format.marker("<arg_key>");
  const std::string value_open = format.marker("<arg_value>");
  Json arguments = Json::object();
  while (take(text, key_open)) {
    const auto key = take_field(text, format.marker("</arg_key>"), value_open);
    if (!key) return Json::value_t::discarded;
    take(text, value_open);
    auto value = slips ? take_field(text, format.marker("</arg_value>"), key_open)
                       : take_nested_value(text, format);
    if (!value && slips && end == CallEnd::certain) {
      value = without_last_break(std::exchange(text, {}));
    }
    if (!value) return Json::value_t::discarded;
    const std::string parameter = unmarked(trimmed(*key));
    arguments[parameter] = typed_value(schema.property(parameter).types(), *value);
  }
  return trimmed(text).empty() ? arguments : Json(Json::value_t::discarded);
}

std::vector<ToolCall> read_glm_call(std::string_view text, CallEnd end, const ReplyFormat& format) {
  // Only a marker shows that there are no more arguments.
  if (end == CallEnd::nothing) return {};
  const size_t name_end = std::min(text.find(format.marker("<arg_key>")), text.size());
  const std::string_view name = trimmed(text.substr(0, name_end));
  // A name alone is a whole call, and so would be any other words.
  if (name_end == text.size() && !format.offers(name)) return {};
  text.remove_prefix(name_end);
  const ValueSchema schema(format.function(name));
  Json arguments = read_arguments(text, false, end, schema, format);
  if (arguments.is_discarded() && !ends_in_quoted_call(text, format)) {
    arguments = read_arguments(text, true, end, schema, format);
  }
  return listed(call_of(name, arguments));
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
  // A key within another's value may be text or a slip.
  if (unclosed(before, format.marker("<arg_value>"), value_close) > 1) return {};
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
