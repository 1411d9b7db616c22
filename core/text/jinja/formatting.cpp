#include "text/jinja/formatting.hpp"

#include <charconv>

#include "base/error.hpp"
#include "text/jinja/builtins.hpp"
#include "text/jinja/printing.hpp"

namespace spillway::jinja {
namespace {

const Value& field_value(const Text& field, const Arguments& arguments, size_t& next) {
  const std::string_view name = field.view();
  size_t position = name.empty() ? next++ : SIZE_MAX;
  const bool numbered = std::from_chars(name.begin(), name.end(), position).ptr == name.end();
  if (numbered && position < arguments.positional.size()) return arguments.positional[position];
  if (const Value* named = find_entry(arguments.named, field)) return *named;
  refuse("format() has no value for the field '{}', or does not support it", excerpt(field));
}

}  // namespace

Text format_fields(const Text& pattern, const Arguments& arguments) {
  const std::string_view text = pattern.view();
  Text out;
  size_t start = 0;
  for (size_t at = 0, next = 0; (at = text.find_first_of("{}", start)) != Text::npos;) {
    const bool doubled = at + 1 < text.size() && text[at + 1] == text[at];
    out.append(pattern, start, at - start + (doubled ? 1 : 0));
    const size_t end = doubled ? at + 1 : text.find('}', at);
    if (end == at || end == Text::npos) refuse("format() has a single '{}'", text[at]);
    if (!doubled) print(field_value(pattern.slice(at + 1, end - at - 1), arguments, next), out);
    start = end + 1;
  }
  out.append(pattern, start);
  return out;
}

Text format_percent(const Text& pattern, const Value& values) {
  const List items = values.is(Value::Type::tuple) ? values.elements() : List(1, values);
  Text out;
  size_t start = 0;
  size_t next = 0;
  for (size_t at = 0; (at = pattern.find("%", start)) != Text::npos; start = at + 2) {
    const std::string_view kind = pattern.view().substr(at + 1, 1);
    out.append(pattern, start, at - start + (kind == "%" ? 1 : 0));
    if (kind == "%") continue;
    if (kind != "s" && kind != "d") refuse("of the formats, only %s, %d and %% are supported");
    if (next == items.size()) refuse("a format has too few values");
    const Value& item = items[next++];
    if (kind == "d" && !item.is_number()) refuse("%d needs a number but has {}", item.type_name());
    print(kind == "d" ? apply_filter("int", item, {}) : item, out);
  }
  if (next < items.size()) refuse("a format has too many values");
  out.append(pattern, start);
  return out;
}

}  // namespace spillway::jinja
