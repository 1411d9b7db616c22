// A request of Anthropic's Messages API, rewritten as a chat completion's.
#pragma once

#include <array>

#include "text/json.hpp"

namespace spillway {

// Those that a chat completion lacks, or has in another form.
inline constexpr std::array messages_parameters{"messages",      "system",       "tools",
                                                "tool_choice",   "thinking",     "stop_sequences",
                                                "output_config", "output_format"};

// Always sets enable_thinking: to `thinks_unasked` if the request says nothing of it.
Json chat_body_of_messages(const Json& body, bool thinks_unasked);

}  // namespace spillway
