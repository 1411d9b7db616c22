// What a client may demand of a reply.
#pragma once

#include <optional>
#include <set>
#include <string>

#include "base/error.hpp"

namespace spillway {

struct AnswerForm {
  enum class Kind { json_object, json_schema, regex, gbnf };
  Kind kind = Kind::json_object;
  std::string source;  // the schema as JSON, the pattern or the grammar
};

struct ToolChoice {
  bool required = false;
  bool parallel = true;  // more than one call may come
  std::set<std::string>
      names;  // of the functions that may be called; empty is all that are offered
};

struct ReplyRules {
  std::optional<AnswerForm> answer;
  ToolChoice calls;
};

// A refusal that the tools are the cause of, and not the answer's form.
class BadTool : public Failure {
 public:
  explicit BadTool(const std::string& message) : Failure(SPW_BAD_INPUT, message) {}
};

}  // namespace spillway
