// For arguments without quotes, where only the function's schema tells "1" from the number.
#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "text/json.hpp"

namespace spillway {

// JSON's names, among which an integer is a number. Empty if nothing is known.
using JsonTypes = std::set<std::string>;

// What a function's schema says of its arguments, or of a value within them.
class ValueSchema {
 public:
  // Of all the arguments. `function` must outlive it, and may be null.
  explicit ValueSchema(const Json& function);

  ValueSchema property(std::string_view name) const;
  ValueSchema item(size_t index) const;
  JsonTypes types() const;

 private:
  using Schemas = std::vector<const Json*>;
  ValueSchema(const Json& root, Schemas schemas, Schemas constants);

  const Json* root_;
  Schemas schemas_;    // with all that they refer to or combine
  Schemas constants_;  // the values that `enum` and `const` list, here or further out
};

// The marked text as JSON, or as a string if it is none or `types` prefers that.
Json typed_value(const JsonTypes& types, std::string_view text);

}  // namespace spillway
