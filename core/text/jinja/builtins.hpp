// What a template can call: Jinja's filters, tests and globals, those that transformers adds, and
// the methods of Python's strings and dictionaries.
#pragma once

#include <ctime>
#include <string_view>

#include "text/jinja/value.hpp"

namespace spillway::jinja {

Value apply_filter(std::string_view name, const Value& value, const Arguments& arguments);
bool apply_test(std::string_view name, const Value& value, const Arguments& arguments);

// Undefined if the value has no such method.
Value bound_method(const Value& value, std::string_view name);
// `append` or `pop` for the list that a namespace has under that name, and else undefined. They put
// a new list there, so unlike Python's they leave any other name for the old one as it was.
Value changing_method(const Value& names, const Value& list, std::string_view name);

// `now` is what strftime_now formats.
Dict global_functions(std::time_t now);

}  // namespace spillway::jinja
