// Jinja's tests, as in "x is defined".
#include <map>

#include "base/error.hpp"
#include "text/jinja/builtins.hpp"
#include "text/jinja/operators.hpp"

namespace spillway::jinja {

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

  Budget::spend(4);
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
