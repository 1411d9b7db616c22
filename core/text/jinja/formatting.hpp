// Python's two ways to put values into a pattern. Widths and precisions are refused.
#pragma once

#include "text/jinja/value.hpp"

namespace spillway::jinja {

// As str.format, with the fields {}, {0} and {name}.
Text format_fields(const Text& pattern, const Arguments& arguments);

// As the operator %, with %s, %d and %%. `values` is a tuple, or the one value.
Text format_percent(const Text& pattern, const Value& values);

}  // namespace spillway::jinja
