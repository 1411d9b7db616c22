#pragma once

#include "text/json.hpp"

namespace spillway {

// OpenAI's messages as templates take them: one of four roles, content that is a string, arguments
// that are objects, and no empty field. Refuses what is malformed, and names its place.
Json plain_messages(const Json& messages);

// Refuses a list of tools in which one has no name.
void check_tools(const Json& tools);

}  // namespace spillway
