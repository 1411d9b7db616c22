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

// Nothing is escaped, so tags within a value look like the call's own.
enum class Reading {
  nested,   // each tag is closed, and those within a value close each other
  lenient,  // a value ends where the call goes on as it should, or where no other reading is left
};

// Reads one function's element.
class FunctionReader {
 public:
  FunctionReader(std::string_view& text, CallEnd end, const ReplyFormat& format,
                 const XmlTags& tags, Reading reading)
      : text_(text),
        end_(end),
        reading_(reading),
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
      std::optional<std::string_view> value =
          reading_ == Reading::nested ? take_nested_value() : take_value();
      if (!value) return std::nullopt;
      if (values_in_lines_ && value->starts_with('\n')) value->remove_prefix(1);
      arguments_[key] = typed_value(types, *value);
    }
    if (!ends_function(text_, /*closed=*/true)) return std::nullopt;
    take_closing(text_, tags_.function);
    return call_of(name_, arguments_);
  }

 private:
  std::optional<std::string_view> take_nested_value() {
    const bool in_lines = values_in_lines_ && text_.starts_with('\n');
    int64_t depth = 0;
    for (size_t at = 0; (at = text_.find('<', at)) != std::string_view::npos; ++at) {
      std::string_view rest = text_.substr(at);
      if (rest.starts_with(parameter_open_)) ++depth;
      if (!take_closing(rest, tags_.parameter) || depth-- > 0) continue;
      const bool in_its_place = !in_lines || text_[at - 1] == '\n';
      const bool goes_on = starts_parameter(rest, true) && (in_its_place || may_have_next(rest));
      if (!goes_on && !ends_function(rest, true)) continue;
      const std::string_view value = std::exchange(text_, rest).substr(0, at);
      return values_in_lines_ ? without_last_break(value) : value;
    }
    return std::nullopt;
  }

  // Whether the function may have the parameter that `rest` starts with.
  bool may_have_next(std::string_view rest) const {
    take(rest, parameter_open_);
    const Json& listed = member(member(function_, "parameters"), "properties");
    return listed.empty() ||
           listed.contains(parameter_in(take_until(rest, ">").value_or(""), function_).key);
  }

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
  Reading reading_;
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
  const bool may_slip = !ends_in_quoted_call(text, format);
  std::vector<ToolCall> calls;
  while (take(text, opening_of(tags.function, tags))) {
    const std::string_view start = text;
    std::optional<ToolCall> call = FunctionReader(text, end, format, tags, Reading::nested).read();
    if (!call && may_slip) {
      text = start;
      call = FunctionReader(text, end, format, tags, Reading::lenient).read();
    }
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
  // A tag within another's value may be text or a slip.
  if (!earlier || !head || unclosed(*earlier, parameter_open, "</" + tags.parameter) > 0) return {};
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
