// JSON Schema as a grammar, in the notations that models write values and arguments in.
#pragma once

#include <optional>
#include <string>

#include "grammar/grammar.hpp"
#include "text/json.hpp"

namespace spillway {

struct Notation {
  enum class Spacing {
    flexible,  // nothing, a space, or a line break and a bounded indent
    spaced,    // {"a": 1, "b": 2}, which lets the grammar force the most
    compact,   // {"a":1,"b":2}
  };
  Spacing spacing = Spacing::flexible;
  // Gemma 4: keys are bare, and strings stand between two of these, with no escapes.
  std::optional<Grammar> quote = std::nullopt;
  std::string quote_text = {};  // what such a string cannot contain, if the quote is not a token
};

// One value, with no white space around it. The schema `true` or {} gives any value. A keyword that
// cannot be enforced is refused by name.
Grammar schema_grammar(const Json& schema, const Notation& notation = {});
// For a schema whose $ref point into `root`.
Grammar schema_grammar(const Json& schema, const Json& root, const Notation& notation);

// Refuses an object that allows any value only because its keys are not keywords: an example of an
// answer, say, or a request's wrapper around a schema.
void require_keywords(const Json& schema);

// A function's arguments: only the objects among the schema's values.
Grammar arguments_grammar(const Json& schema, const Notation& notation = {});

// Arguments one at a time, each as: before_name NAME before_value VALUE after_value.
// A value that is a string is raw, and any other is JSON. So a string may not look like a value of
// another type that its schema allows.
struct ArgumentTags {
  Grammar before_name;   // Qwen3-Coder: "<parameter="     GLM: <arg_key>
  Grammar before_value;  //              ">\n"                  </arg_key><arg_value>
  Grammar after_value;   //              "\n</parameter>\n"     </arg_value>
  std::vector<std::string> delimiters = {};  // which a raw string cannot contain
  // DeepSeek: stands for `before_value` if the value is a string, which may then look like
  // anything.
  std::optional<Grammar> before_string = std::nullopt;
};
Grammar tagged_arguments_grammar(const Json& schema, const ArgumentTags& tags);

// MiniMax M3: each member of an object is PREFIX<NAME> VALUE PREFIX</NAME>, and each item of a list
// is a member named "item". Strings are raw at every depth, and cannot contain `delimiter`.
Grammar element_arguments_grammar(const Json& schema, const Grammar& prefix,
                                  const std::string& delimiter);

}  // namespace spillway
