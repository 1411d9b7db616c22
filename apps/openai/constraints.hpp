// The parameters that constrain a reply. See docs/constraints.md.
#pragma once

#include "constraint/compiler.hpp"
#include "openai/fields.hpp"

namespace spillway {

// From response_format, json_schema, regex and grammar. Null if none of them is set.
std::shared_ptr<const Constraint> read_constraint(Fields& fields,
                                                  const ConstraintCompiler& compiler);
// The same for a chat, with tool_choice, parallel_tool_calls and the prompt's strict tools.
std::shared_ptr<const Constraint> read_constraint(Fields& fields,
                                                  const ConstraintCompiler& compiler,
                                                  const ChatPrompt& prompt);

}  // namespace spillway
