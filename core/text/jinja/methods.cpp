// The methods of Python's strings, dictionaries and lists.
#include <map>

#include "base/error.hpp"
#include "text/jinja/builtins.hpp"
#include "text/jinja/formatting.hpp"
#include "text/jinja/operators.hpp"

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
    Budget::spend_on_bytes(affix.size());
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

Value format_method(const Value& self, const Arguments& arguments) {
  return format_fields(self.text(), arguments);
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
                                  {"format", format_method},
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

Value changing_method(const Value& names, const Value& list, std::string_view name) {
  if (!names.is(Value::Type::names) || (name != "append" && name != "pop")) return {};
  return Value(Function([names, list, appends = name == "append"](const Arguments& arguments) {
    const Value before = item_of(names, list);
    List items = before.list();
    Value result = nullptr;
    if (appends) {
      items.push_back(arguments.get(0, ""));
    } else {
      const int64_t index = arguments.get(0, "", int64_t{-1}).integer();
      if (index < -std::ssize(items) || index >= std::ssize(items)) {
        refuse("it pops item {} of a list of {}", index, items.size());
      }
      const auto item = (index < 0 ? items.end() : items.begin()) + index;
      result = *item;
      items.erase(item);
    }
    names.assign(list, std::move(items));
    return result;
  }));
}

}  // namespace spillway::jinja
