#pragma once

#include "text/json.hpp"

namespace spillway {

// In a chat, and again in all its calls' arguments. A template's variables take about 400 bytes for
// each value.
inline constexpr size_t max_chat_values = 50'000;

// OpenAI's messages in one plain form: one of four roles, content that is a string, calls of
// functions whose arguments are objects, and no empty field. Refuses what is malformed, and names
// its place.
Json plain_messages(const Json& messages);

// Refuses a list of tools in which one has no name.
void check_tools(const Json& tools);

// Of a plain message.
bool has_role(const Json& message, std::string_view role);
bool has_calls(const Json& message);
bool is_answer(const Json& message);  // the assistant's, without calls
bool is_empty_answer(const Json& message);
// Empty if there is no such string.
std::string_view text_at(const Json& object, std::string_view key);

// With an empty line between them, if both have text.
void append_paragraph(Json& text, std::string_view more);

}  // namespace spillway
