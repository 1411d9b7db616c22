// Tool calls as grammars, in the form that each family's template teaches. text/dialects reads
// them.
#pragma once

#include <functional>

#include "constraint/markers.hpp"
#include "text/chat_template.hpp"

namespace spillway {

// A turn's calls are: open CALL (separator CALL)* close.
struct CallSyntax {
  Grammar open;
  std::function<Grammar(const std::string& name, const Json& parameters)> call;
  std::optional<Grammar> separator;  // none where a call ends the turn
  Grammar close;
};

// For a prompt whose dialect has calls.
CallSyntax call_syntax(const ChatPrompt& prompt, const Markers& marker);

}  // namespace spillway
