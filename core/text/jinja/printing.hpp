// Values as Python writes them. A string's bytes keep their origin, escaped or not.
#pragma once

#include <optional>
#include <string>

#include "text/jinja/value.hpp"

namespace spillway::jinja {

// As str(), with nothing for an undefined value.
void print(const Value& value, Text& out);
Text printed(const Value& value);
// The start of that, for a message.
std::string excerpt(const Value& value);

// As json.dumps().
struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<Text> indent;
  Text item_separator;
  Text key_separator;
};
Text to_json(const Value& value, const JsonStyle& style);

}  // namespace spillway::jinja
