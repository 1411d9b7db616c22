#include <algorithm>
#include <charconv>
#include <cmath>
#include <map>

#include "base/error.hpp"
#include "text/jinja/builtins.hpp"
#include "text/jinja/formatting.hpp"
#include "text/jinja/operators.hpp"
#include "text/jinja/printing.hpp"

namespace spillway::jinja {
namespace {

using Filter = Value (*)(const Value& value, const Arguments& arguments);

Arguments arguments_from(const Arguments& arguments, size_t first) {
  const List& all = arguments.positional;
  Budget::spend(all.size() + arguments.named.size());
  return {List(all.begin() + static_cast<ptrdiff_t>(std::min(first, all.size())), all.end()),
          arguments.named};
}

// Follows a path such as "function.name", if one is given.
Value follow_path(Value value, const Value& path) {
  if (!path.is(Value::Type::text)) return path.given() ? item_of(value, path) : value;
  for (Text& name : path.text().split(".")) value = item_of(value, std::move(name));
  return value;
}

Value sort_key(const Value& item, const Value& case_sensitive, const Value& path) {
  Value key = follow_path(item, path);
  if (!key.is(Value::Type::text) || case_sensitive.truthy()) return key;
  return key.text().with_case(Text::Case::lower);
}

List sorted(const Value& items, const Value& reverse, const Value& case_sensitive,
            const Value& path) {
  Dict keyed;
  for (const Value& item : items.elements()) {
    keyed.emplace_back(sort_key(item, case_sensitive, path), item);
  }
  std::stable_sort(keyed.begin(), keyed.end(), [&](const auto& one, const auto& other) {
    return reverse.truthy() ? other.first < one.first : one.first < other.first;
  });
  List result;
  for (const auto& entry : keyed) result.push_back(entry.second);
  return result;
}

Value items_filter(const Value& value, const Arguments& /*arguments*/) {
  return bound_method(value.defined() ? value.dict() : Dict(), "items").call({});
}

Value sort_filter(const Value& value, const Arguments& arguments) {
  return sorted(value, arguments.get(0, "reverse"), arguments.get(1, "case_sensitive"),
                arguments.get(2, "attribute"));
}

Value dictsort_filter(const Value& value, const Arguments& arguments) {
  const int64_t field = arguments.get(1, "by") == Text("value") ? 1 : 0;
  return sorted(items_filter(value, {}), arguments.get(2, "reverse"),
                arguments.get(0, "case_sensitive"), field);
}

template <bool highest>
Value extreme_filter(const Value& value, const Arguments& arguments) {
  return item_of(
      sorted(value, highest, arguments.get(0, "case_sensitive"), arguments.get(1, "attribute")),
      int64_t{0});
}

Value unique_filter(const Value& value, const Arguments& arguments) {
  Dict firsts;
  for (const Value& item : value.elements()) {
    Value key = sort_key(item, arguments.get(0, "case_sensitive"), arguments.get(1, "attribute"));
    if (find_entry(firsts, key) == nullptr) firsts.emplace_back(std::move(key), item);
  }
  return bound_method(firsts, "values").call({});
}

template <bool keep, bool by_attribute>
Value select_filter(const Value& value, const Arguments& arguments) {
  constexpr size_t test_position = by_attribute ? 1 : 0;
  const Value test = arguments.get(test_position, "");
  const Arguments test_arguments = arguments_from(arguments, test_position + 1);
  List kept;
  for (const Value& item : value.truthy() ? value.elements() : List()) {
    const Value tested = by_attribute ? follow_path(item, arguments.get(0, "")) : item;
    const bool passes =
        test.defined() ? apply_test(test.text().view(), tested, test_arguments) : tested.truthy();
    if (passes == keep) kept.push_back(item);
  }
  return kept;
}

Value map_filter(const Value& value, const Arguments& arguments) {
  List mapped;
  for (const Value& item : value.truthy() ? value.elements() : List()) {
    if (arguments.positional.empty()) {
      const Value field = follow_path(item, arguments.get(0, "attribute"));
      mapped.push_back(field.defined() ? field : arguments.get(0, "default"));
    } else {
      mapped.push_back(
          apply_filter(arguments.positional[0].text().view(), item, arguments_from(arguments, 1)));
    }
  }
  return mapped;
}

Value join_filter(const Value& value, const Arguments& arguments) {
  Text joined;
  Value separator;
  for (const Value& item : value.elements()) {
    print(std::exchange(separator, arguments.get(0, "d")), joined);
    print(follow_path(item, arguments.get(1, "attribute")), joined);
  }
  return joined;
}

Value sum_filter(const Value& value, const Arguments& arguments) {
  Value sum = arguments.get(1, "start", int64_t{0});
  for (const Value& item : value.elements()) {
    sum = calculate("+", sum, follow_path(item, arguments.get(0, "attribute")));
  }
  return sum;
}

Value default_filter(const Value& value, const Arguments& arguments) {
  const bool stands = arguments.get(1, "boolean").truthy() ? value.truthy() : value.defined();
  return stands ? value : arguments.get(0, "default_value", Text());
}

// A number of spaces, or the text itself.
Text indentation(const Value& width) {
  return width.is(Value::Type::text) ? width.text() : calculate("*", Text(" "), width).text();
}

Value indent_filter(const Value& value, const Arguments& arguments) {
  const Text margin = indentation(arguments.get(0, "width", int64_t{4}));
  Text result = arguments.get(1, "first").truthy() ? margin : Text();
  const Vector<Text> lines = value.text().split("\n");
  result.append(lines.front());
  for (const Text& line : std::span(lines).subspan(1)) {
    result.append("\n");
    if (line.size() != 0 || arguments.get(2, "blank").truthy()) result.append(margin);
    result.append(line);
  }
  return result;
}

// With the parameters that transformers gives it, and no escaping for HTML.
Value tojson_filter(const Value& value, const Arguments& arguments) {
  const Value indent = arguments.get(1, "indent");
  JsonStyle style{arguments.get(0, "ensure_ascii").truthy(), arguments.get(3, "sort_keys").truthy(),
                  std::nullopt, Text(indent.given() ? "," : ", "), Text(": ")};
  if (indent.given()) style.indent = indentation(indent);
  if (const Value separators = arguments.get(2, "separators"); separators.given()) {
    style.item_separator = item_of(separators, int64_t{0}).text();
    style.key_separator = item_of(separators, int64_t{1}).text();
  }
  return to_json(value, style);
}

Value float_filter(const Value& value, const Arguments& arguments) {
  if (value.is_number()) return value.real();
  const Text text = printed(value).strip(Text::Side::both);
  const std::string_view digits = text.view();
  double number = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), number);
  return error == std::errc() && end == digits.end() ? number : arguments.get(0, "default", 0.0);
}

Value int_filter(const Value& value, const Arguments& arguments) {
  if (value.is_integral()) return value.integer();
  const Value number = float_filter(value, {List(1, nullptr), {}});
  if (number.given() && std::abs(number.real()) < 0x1p62)
    return static_cast<int64_t>(number.real());
  return arguments.get(0, "default", int64_t{0});
}

template <int64_t index>
Value end_filter(const Value& value, const Arguments& /*arguments*/) {
  return item_of(value.is_list() ? value : value.elements(), index);
}

}  // namespace

Value apply_filter(std::string_view name, const Value& value, const Arguments& arguments) {
  static const std::map<std::string_view, Filter> filters = {
      {"default", default_filter},
      {"d", default_filter},
      {"dictsort", dictsort_filter},
      {"first", end_filter<0>},
      {"float", float_filter},
      {"indent", indent_filter},
      {"int", int_filter},
      {"items", items_filter},
      {"join", join_filter},
      {"last", end_filter<-1>},
      {"map", map_filter},
      {"max", extreme_filter<true>},
      {"min", extreme_filter<false>},
      {"reject", select_filter<false, false>},
      {"rejectattr", select_filter<false, true>},
      {"select", select_filter<true, false>},
      {"selectattr", select_filter<true, true>},
      {"sort", sort_filter},
      {"sum", sum_filter},
      {"tojson", tojson_filter},
      {"unique", unique_filter}};

  if (const auto found = filters.find(name); found != filters.end()) {
    return found->second(value, arguments);
  }
  if (name == "length" || name == "count") return value.length();
  if (name == "list") return value.elements();
  if (name == "string" || name == "safe") return printed(value);
  if (name == "format") {
    return format_percent(printed(value), Value(arguments.positional, Value::Type::tuple));
  }
  if (name == "reverse") return slice_of(value, nullptr, nullptr, int64_t{-1});
  if (name == "abs") return calculate("*", value, int64_t{value.real() < 0 ? -1 : 1});
  for (const std::string_view method : {"capitalize", "lower", "replace", "title", "upper"}) {
    if (name == method) return bound_method(printed(value), method).call(arguments);
  }
  if (name == "trim") return bound_method(printed(value), "strip").call(arguments);
  refuse("the filter '{}' is not supported", name);
}

}  // namespace spillway::jinja
