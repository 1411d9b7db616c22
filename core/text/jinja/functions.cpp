// Methods, global functions and tests.
#include <algorithm>
#include <array>
#include <map>

#include "host/error.hpp"
#include "text/jinja/builtins.hpp"
#include "text/jinja/limits.hpp"
#include "text/jinja/operators.hpp"
#include "text/jinja/printing.hpp"

namespace spillway::jinja {
namespace {

using Method = Value (*)(const Value& self, const Arguments& arguments);
using Methods = std::map<std::string_view, Method>;

std::optional<std::string_view> optional_text(const Value& value) {
  return value.given() ? std::optional(value.text().view()) : std::nullopt;
}

template <Text::Side side>
Value strip_method(const Value& self, const Arguments& arguments) {
  return self.text().strip(side, optional_text(arguments.get(0, "chars")));
}

template <Text::Case wanted>
Value case_method(const Value& self, const Arguments& /*arguments*/) {
  return self.text().with_case(wanted);
}

template <bool at_start>
Value affix_method(const Value& self, const Arguments& arguments) {
  const Value given = arguments.get(0, "");
  const std::string_view text = self.text().view();
  for (const Value& option : given.is_list() ? given.list() : List(1, given)) {
    const std::string_view affix = option.text().view();
    StepBudget::spend_on_bytes(affix.size());
    if (at_start ? text.starts_with(affix) : text.ends_with(affix)) return true;
  }
  return false;
}

Value split_method(const Value& self, const Arguments& arguments) {
  List parts;
  for (Text& part : self.text().split(optional_text(arguments.get(0, "sep")),
                                      arguments.get(1, "maxsplit", int64_t{-1}).integer())) {
    parts.emplace_back(std::move(part));
  }
  return parts;
}

Value replace_method(const Value& self, const Arguments& arguments) {
  return self.text().replace(arguments.get(0, "old").text().view(), arguments.get(1, "new").text(),
                             arguments.get(2, "count", int64_t{-1}).integer());
}

Value find_method(const Value& self, const Arguments& arguments) {
  const size_t at = self.text().find(arguments.get(0, "").text().view());
  return at == Text::npos ? Value(int64_t{-1}) : Value(Value(self.text().slice(0, at)).length());
}

Value join_method(const Value& self, const Arguments& arguments) {
  return apply_filter("join", arguments.get(0, ""), {List(1, self), {}});
}

Value get_method(const Value& self, const Arguments& arguments) {
  const Value* found = find_entry(self.dict(), arguments.get(0, ""));
  return found != nullptr ? *found : arguments.get(1, "", nullptr);
}

Value items_method(const Value& self, const Arguments& /*arguments*/) {
  List items;
  for (const auto& [key, value] : self.dict()) {
    items.emplace_back(List{key, value}, Value::Type::tuple);
  }
  return items;
}

Value values_method(const Value& self, const Arguments& /*arguments*/) {
  List values;
  for (const auto& entry : self.dict()) values.push_back(entry.second);
  return values;
}

Value keys_method(const Value& self, const Arguments& /*arguments*/) { return self.elements(); }

Value range_function(const Arguments& arguments) {
  const bool only_stop = arguments.positional.size() == 1;
  const int64_t stop = arguments.get(only_stop ? 0 : 1, "").integer();
  const int64_t step = arguments.get(2, "", int64_t{1}).integer();
  if (step == 0) refuse("range() has a step of zero");
  List numbers;
  for (int64_t at = only_stop ? 0 : arguments.get(0, "").integer();
       step > 0 ? at < stop : at > stop;) {
    // The limit of Jinja's sandbox.
    if (numbers.size() == 100'000) refuse("range() has more than {} items", numbers.size());
    numbers.emplace_back(at);
    if (__builtin_add_overflow(at, step, &at)) break;
  }
  return numbers;
}

template <Value::Type type>
Value mapping_function(const Arguments& arguments) {
  Dict entries = arguments.get(0, "", Dict()).dict();
  for (const auto& [name, value] : arguments.named) set_entry(entries, name, value);
  return {std::move(entries), type};
}

Value raise_function(const Arguments& arguments) {
  refuse("{}", printed(arguments.get(0, "message")).view());
}

Value format_time(std::time_t now, const Text& format) {
  std::tm local{};
  localtime_r(&now, &local);
  std::array<char, 256> text{};
  const size_t bytes =
      std::strftime(text.data(), text.size(), std::string(format.view()).c_str(), &local);
  return Text({text.data(), bytes}, Origin::user);
}

}  // namespace

Value bound_method(const Value& value, std::string_view name) {
  static const Methods of_text = {{"strip", strip_method<Text::Side::both>},
                                  {"lstrip", strip_method<Text::Side::left>},
                                  {"rstrip", strip_method<Text::Side::right>},
                                  {"lower", case_method<Text::Case::lower>},
                                  {"upper", case_method<Text::Case::upper>},
                                  {"capitalize", case_method<Text::Case::capitalized>},
                                  {"title", case_method<Text::Case::title>},
                                  {"startswith", affix_method<true>},
                                  {"endswith", affix_method<false>},
                                  {"split", split_method},
                                  {"replace", replace_method},
                                  {"find", find_method},
                                  {"join", join_method}};
  static const Methods of_dict = {{"get", get_method},
                                  {"items", items_method},
                                  {"keys", keys_method},
                                  {"values", values_method}};

  if (!value.is(Value::Type::text) && !value.is(Value::Type::dict)) return {};
  const Methods& methods = value.is(Value::Type::text) ? of_text : of_dict;
  const auto found = methods.find(name);
  if (found == methods.end()) return {};
  return Value(Function([value, method = found->second](const Arguments& arguments) {
    return method(value, arguments);
  }));
}

Dict global_functions(std::time_t now) {
  Dict functions;
  const auto add = [&](std::string_view name, Function function) {
    functions.emplace_back(Text(name), Value(std::move(function)));
  };
  add("range", range_function);
  add("dict", mapping_function<Value::Type::dict>);
  add("namespace", mapping_function<Value::Type::names>);
  add("raise_exception", raise_function);
  add("strftime_now", [now](const Arguments& arguments) {
    return format_time(now, arguments.get(0, "format").text());
  });
  return functions;
}

bool apply_test(std::string_view name, const Value& value, const Arguments& arguments) {
  using Type = Value::Type;
  static const std::map<std::string_view, Type> types = {
      {"undefined", Type::undefined}, {"none", Type::none},        {"boolean", Type::boolean},
      {"integer", Type::integer},     {"float", Type::real},       {"string", Type::text},
      {"mapping", Type::dict},        {"callable", Type::function}};
  static const std::map<std::string_view, std::string_view> comparisons = {
      {"eq", "=="}, {"equalto", "=="}, {"==", "=="},      {"ne", "!="},
      {"!=", "!="}, {"lt", "<"},       {"lessthan", "<"}, {"<", "<"},
      {"le", "<="}, {"<=", "<="},      {"gt", ">"},       {"greaterthan", ">"},
      {">", ">"},   {"ge", ">="},      {">=", ">="},      {"in", "in"}};

  if (const auto type = types.find(name); type != types.end()) return value.is(type->second);
  const Value other = arguments.get(0, "");
  if (const auto comparison = comparisons.find(name); comparison != comparisons.end()) {
    return compare(comparison->second, value, other);
  }
  if (name == "defined") return value.defined();
  if (name == "number") return value.is_number();
  if (name == "true" || name == "false") {
    return value.is(Type::boolean) && value.truthy() == (name == "true");
  }
  if (name == "iterable" || name == "sequence") {
    return !value.defined() || value.is_list() || value.is(Type::text) || value.is(Type::dict);
  }
  if (name == "sameas") return value.type() == other.type() && value == other;
  if (name == "divisibleby") return !calculate("%", value, other).truthy();
  if (name == "odd" || name == "even") {
    return calculate("%", value, int64_t{2}).truthy() == (name == "odd");
  }
  refuse("the test '{}' is not supported", name);
}

}  // namespace spillway::jinja
