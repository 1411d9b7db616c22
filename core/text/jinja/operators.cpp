#include "text/jinja/operators.hpp"

#include <algorithm>
#include <cmath>

#include "base/error.hpp"
#include "text/jinja/builtins.hpp"
#include "text/jinja/formatting.hpp"
#include "text/jinja/limits.hpp"
#include "text/jinja/printing.hpp"
#include "text/utf8.hpp"

namespace spillway::jinja {
namespace {

Value calculate_reals(std::string_view operation, double left, double right) {
  if (operation == "+") return left + right;
  if (operation == "-") return left - right;
  if (operation == "*") return left * right;
  if (operation == "**") return std::pow(left, right);
  if (right == 0) refuse("it divides by zero");
  if (operation == "/") return left / right;
  const double quotient = std::floor(left / right);
  return operation == "//" ? quotient : left - quotient * right;
}

Value calculate_integers(std::string_view operation, int64_t left, int64_t right) {
  // Doubles give an estimate that rules out overflow, and division by zero.
  const double estimate = calculate_reals(operation == "%" ? "//" : operation,
                                          static_cast<double>(left), static_cast<double>(right))
                              .real();
  if (operation == "/" || (operation == "**" && right < 0)) return estimate;
  if (std::abs(estimate) > (operation == "**" ? 0x1p53 : 0x1p62)) refuse("an integer is too large");
  if (operation == "+") return left + right;
  if (operation == "-") return left - right;
  if (operation == "*") return left * right;
  if (operation == "**") return static_cast<int64_t>(estimate);
  // Python rounds down, where C++ rounds towards zero.
  const bool rounded_up = left % right != 0 && (left < 0) != (right < 0);
  if (operation == "//") return left / right - (rounded_up ? 1 : 0);
  return left % right + (rounded_up ? right : 0);
}

Value repeated(const Value& part, int64_t times) {
  if (part.is(Value::Type::text)) {
    Text text;
    for (; times > 0; --times) text.append(part.text());
    return text;
  }
  List items;
  for (; times > 0; --times) {
    Budget::spend(1 + 4 * part.list().size());
    items.insert(items.end(), part.list().begin(), part.list().end());
  }
  return {std::move(items), part.type()};
}

bool contains(const Value& container, const Value& wanted) {
  if (container.is(Value::Type::text))
    return container.text().find(wanted.text().view()) != Text::npos;
  const List items = container.elements();
  return std::find(items.begin(), items.end(), wanted) != items.end();
}

Value stored_item(const Value& value, const Value& key) {
  if (!value.defined()) refuse("it reads '{}' of an undefined value", excerpt(key));
  if (value.is(Value::Type::dict) || value.is(Value::Type::names)) {
    const Value* found = find_entry(value.dict(), key);
    return found != nullptr ? *found : Value();
  }
  if (!key.is_integral() || !(value.is_list() || value.is(Value::Type::text))) return {};
  // GLM's templates look at the start of each tool's result many times over.
  if (value.is(Value::Type::text) && key.integer() == 0 && value.truthy()) {
    return value.text().slice(0, first_character(value.text().view()).bytes);
  }
  const auto length = static_cast<int64_t>(value.length());
  const int64_t index = key.integer() < 0 ? key.integer() + length : key.integer();
  if (index < 0 || index >= length) return {};
  return value.is_list() ? value.list()[index] : slice_of(value, index, index + 1, nullptr);
}

}  // namespace

Value calculate(std::string_view operation, const Value& left, const Value& right) {
  const bool texts = left.is(Value::Type::text) && right.is(Value::Type::text);
  if (operation == "~" || (operation == "+" && texts)) {
    Text joined = printed(left);
    print(right, joined);
    return joined;
  }
  if (operation == "%" && left.is(Value::Type::text)) return format_percent(left.text(), right);
  if (left.is_integral() && right.is_integral()) {
    return calculate_integers(operation, left.integer(), right.integer());
  }
  if (left.is_number() && right.is_number()) {
    return calculate_reals(operation, left.real(), right.real());
  }
  if (operation == "+" && left.is_list() && left.type() == right.type()) {
    List items = left.elements();
    items.insert(items.end(), right.list().begin(), right.list().end());
    return {std::move(items), left.type()};
  }
  if (operation == "*" && right.is_integral()) return repeated(left, right.integer());
  if (operation == "*" && left.is_integral()) return repeated(right, left.integer());
  refuse("'{}' does not apply to {} and {}", operation, left.type_name(), right.type_name());
}

bool compare(std::string_view operation, const Value& left, const Value& right) {
  if (operation == "==") return left == right;
  if (operation == "!=") return left != right;
  if (operation == "<") return left < right;
  if (operation == ">") return right < left;
  if (operation == "<=") return !(right < left);
  if (operation == ">=") return !(left < right);
  return contains(right, left) == (operation == "in");
}

Value attribute_of(const Value& value, const Value& name) {
  const Value method = bound_method(value, name.text().view());
  return method.defined() ? method : stored_item(value, name);
}

Value item_of(const Value& value, const Value& key) {
  const Value item = stored_item(value, key);
  return item.defined() || !key.is(Value::Type::text) ? item
                                                      : bound_method(value, key.text().view());
}

Value slice_of(const Value& value, const Value& start, const Value& stop, const Value& step) {
  const bool is_text = value.is(Value::Type::text);
  const Vector<uint32_t> offsets = is_text ? value.text().character_offsets() : Vector<uint32_t>();
  const int64_t length = is_text ? std::ssize(offsets) - 1 : std::ssize(value.list());
  const int64_t stride = step.given() ? std::clamp(step.integer(), -length - 1, length + 1) : 1;
  if (stride == 0) refuse("a slice has a step of zero");

  const int64_t lowest = stride > 0 ? 0 : -1;
  const int64_t highest = length + lowest;
  const auto bound = [&](const Value& given, int64_t fallback) {
    if (!given.given()) return fallback;
    return std::clamp(given.integer() + (given.integer() < 0 ? length : 0), lowest, highest);
  };
  const int64_t first = bound(start, stride > 0 ? lowest : highest);
  const int64_t end = bound(stop, stride > 0 ? highest : lowest);
  if (is_text && stride == 1) {
    return value.text().slice(offsets[first], offsets[std::max(first, end)] - offsets[first]);
  }

  Text text;
  List items;
  for (int64_t at = first; stride > 0 ? at < end : at > end; at += stride) {
    if (is_text) {
      text.append(value.text(), offsets[at], offsets[at + 1] - offsets[at]);
    } else {
      items.push_back(value.list()[at]);
    }
  }
  return is_text ? Value(std::move(text)) : Value(std::move(items), value.type());
}

}  // namespace spillway::jinja
