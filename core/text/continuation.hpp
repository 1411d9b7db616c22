// Prompts that end within the assistant's last message, so that the model goes on with it.
#pragma once

#include <functional>

#include "text/jinja/tracked_text.hpp"
#include "text/reply_parser.hpp"

namespace spillway {

struct OpenPrompt {
  jinja::Text text;
  ReplyFormat::Start start = ReplyFormat::Start::plain;
};

// Renders plain messages, and with `new_turn` the start of the assistant's next one.
using RenderHistory = std::function<jinja::Text(Json messages, bool new_turn)>;

// Continues the last message if it is the assistant's and has no calls. Else starts a new turn.
OpenPrompt open_prompt(Json messages, const Dialect& dialect, const RenderHistory& render);

}  // namespace spillway
