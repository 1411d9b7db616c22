#include "text/dialects/xml_calls.hpp"

#include <fmt/core.h>

#include <nlohmann/json.hpp>
#include <utility>

#include "text/dialects/call_text.hpp"
#include "text/dialects/unfinished_call.hpp"
#include "text/marked_text.hpp"

namespace spillway {
namespace {

std::string opening_of(const std::string& element, const XmlTags& tags) {
  return "<" + element + tags.before_name;
}

// Takes </name>, which models also write as </name/>.
bool take_closing(std::string_view& text, std::string_view name) {
  std::string_view rest = text;
  if (!take(rest, "</") || !take(rest, name) || !(take(rest, ">") || take(rest, "/>")))
    return false;
  text = rest;
  return true;
}

struct XmlParameter {
  std::string key;
  JsonTypes types;
};

// From the rest of its opening tag, in which DeepSeek says whether the value is a string.
XmlParameter parameter_in(std::string_view head, const Json& function) {
  if (const auto key = take_until(head, " string=")) {
    return {unmarked(unquoted(*key)), unquoted(head) == "true" ? JsonTypes{"string"} : JsonTypes()};
  }
  const std::string key = unmarked(unquoted(head));
  return {key, ValueSchema(function).property(key).types()};
}

// Reads one function's element. Nothing is escaped, so a value ends only where the call goes on as
// it should, or where no other reading is left.
class FunctionReader {
 public:
  FunctionReader(std::string_view& text, CallEnd end, const ReplyFormat& format,
                 const XmlTags& tags)
      : text_(text),
        end_(end),
        tags_(tags),
        function_open_(opening_of(tags.function, tags)),
        parameter_open_(opening_of(tags.parameter, tags)),
        values_in_lines_(format.dialect.values_in_lines),
        name_(unquoted(take_until(text, ">").value_or(""))),
        function_(format.function(name_)) {}

  std::optional<ToolCall> read() {
    while (take(text_, parameter_open_)) {
      const auto [key, types] = parameter_in(take_until(text_, ">").value_or(""), function_);
      arguments_[key] = nullptr;
      std::optional<std::string_view> value = take_value();
      if (!value) return std::nullopt;
      if (values_in_lines_ && value->starts_with('\n')) value->remove_prefix(1);
      arguments_[key] = typed_value(types, *value);
    }
    if (!ends_function(text_, /*closed=*/true)) return std::nullopt;
    take_closing(text_, tags_.function);
    return call_of(name_, arguments_);
  }

 private:
  std::optional<std::string_view> take_value() {
    for (size_t at = 0; (at = text_.find('<', at)) != std::string_view::npos; ++at) {
      std::string_view rest = text_.substr(at);
      const bool closed = take_closing(rest, tags_.parameter);
      if (starts_parameter(rest, closed) || ends_function(rest, closed)) {
        const std::string_view value = std::exchange(text_, rest).substr(0, at);
        return closed && !values_in_lines_ ? value : without_last_break(value);
      }
    }
    if (end_ != CallEnd::certain) return std::nullopt;
    return without_last_break(std::exchange(text_, {}));
  }

  // After a value that is not `closed`, only one that the function has and that comes just once.
  bool starts_parameter(std::string_view rest, bool closed) const {
    if (!take(rest, parameter_open_)) return false;
    if (closed) return true;
    const std::string_view head = take_until(rest, ">").value_or("");
    const std::string key = parameter_in(head, function_).key;
    return member(member(function_, "parameters"), "properties").contains(key) &&
           !arguments_.contains(key) &&
           !take_until(rest, fmt::format("{}{}>", parameter_open_, head));
  }

  bool ends_function(std::string_view rest, bool closed) const {
    const bool ended = take_closing(rest, tags_.function);
    if (!trimmed(rest).empty()) return closed && take(rest, function_open_);
    return ended ? closed || end_ == CallEnd::certain : closed && end_ != CallEnd::nothing;
  }

  std::string_view& text_;
  CallEnd end_;
  const XmlTags& tags_;
  std::string function_open_;
  std::string parameter_open_;
  bool values_in_lines_;
  std::string_view name_;
  const Json& function_;
  Json arguments_ = Json::object();
};

XmlTags invoke_tags(const ReplyFormat& format) {
  const std::string prefix = format.marker(format.dialect.tag_prefix);
  return {prefix + "invoke", prefix + "parameter", " name="};
}

}  // namespace

std::vector<ToolCall> read_xml_calls(std::string_view text, CallEnd end, const ReplyFormat& format,
                                     const XmlTags& tags) {
  std::vector<ToolCall> calls;
  while (take(text, opening_of(tags.function, tags))) {
    std::optional<ToolCall> call = FunctionReader(text, end, format, tags).read();
    if (!call) return {};
    calls.push_back(std::move(*call));
  }
  return calls;
}

std::string close_xml_call(std::string_view text, const ReplyFormat& format, const XmlTags& tags) {
  const std::string parameter_open = opening_of(tags.parameter, tags);
  std::string_view value = text;
  const auto earlier = take_until_last(value, parameter_open);
  const auto head = take_until(value, ">");
  if (!earlier || !head) return {};
  std::string_view name = *earlier;
  take_until_last(name, opening_of(tags.function, tags));
  const Json& function = format.function(unquoted(take_until(name, ">").value_or("")));
  const std::string ends[] = {"</" + tags.parameter, "</" + tags.function, parameter_open};
  const std::string closed = close_argument(parameter_in(*head, function).types, value, ends);
  if (closed.empty()) return {};
  return fmt::format("{}{}</{}></{}>", text.substr(0, text.size() - value.size()), closed,
                     tags.parameter, tags.function);
}

std::vector<ToolCall> read_invokes(std::string_view text, CallEnd end, const ReplyFormat& format) {
  return read_xml_calls(text, end, format, invoke_tags(format));
}

std::string close_invoke(std::string_view text, const ReplyFormat& format) {
  return close_xml_call(text, format, invoke_tags(format));
}

std::string_view unquoted(std::string_view name) {
  name = trimmed(name);
  const bool quoted = name.size() >= 2 && name.starts_with('"') && name.ends_with('"');
  return quoted ? name.substr(1, name.size() - 2) : name;
}

}  // namespace spillway
