// Python's operators, as Jinja applies them.
#pragma once

#include <string_view>

#include "text/jinja/value.hpp"

namespace spillway::jinja {

// One of + - * / // % ** ~
Value calculate(std::string_view operation, const Value& left, const Value& right);
// One of == != < <= > >= in, "not in"
bool compare(std::string_view operation, const Value& left, const Value& right);

// value.name tries a method before an item, and value[key] an item before a method.
Value attribute_of(const Value& value, const Value& name);
Value item_of(const Value& value, const Value& key);
Value slice_of(const Value& value, const Value& start, const Value& stop, const Value& step);

}  // namespace spillway::jinja
