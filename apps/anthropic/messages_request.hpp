// A request of Anthropic's Messages API, rewritten as a chat completion's.
#pragma once

#include "text/json.hpp"

namespace spillway {

// Always sets enable_thinking: to `thinks_unasked` if the request says nothing of it.
Json chat_body_of_messages(const Json& body, bool thinks_unasked);

}  // namespace spillway
