// What the other APIs share to rewrite their requests as the body of a chat completion.
#pragma once

#include <initializer_list>
#include <span>
#include <string>
#include <string_view>

#include "text/json.hpp"

namespace spillway {

// These refuse what is wrong, and name its place.
void require_object(const Json& body);
const std::string& required_text(const Json& object, std::string_view key, std::string_view where);
// Null counts as an empty list.
const Json& optional_list(const Json& value, std::string_view where);
[[noreturn]] void refuse_content(std::string_view where, std::string_view type);

// The fields that are neither `rewritten` nor `dropped`: QueryReader reads, ignores or refuses
// them, as in a chat.
Json other_fields(const Json& body, std::span<const char* const> rewritten,
                  std::initializer_list<std::string_view> dropped);

// `tool` gives the description and the strictness.
Json function_tool(std::string_view name, const Json& tool, const Json& parameters);
Json function_choice(std::string_view name);
Json function_call(std::string_view id, std::string_view name, Json arguments);
Json tool_result(std::string_view call_id, std::string_view content);
// Logs, once, that tools which only their provider can run are not offered to the model.
void note_hosted_tool();

}  // namespace spillway
