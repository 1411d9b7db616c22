#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace spillway::grammar {

// An anchored pattern whose matches are all valid in a `format` of JSON Schema. Nothing for a name
// that the specification does not define, which is an annotation. Refuses the few that are left.
std::optional<std::string> format_pattern(std::string_view format);

}  // namespace spillway::grammar
