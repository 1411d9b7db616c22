#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <utility>

#include "text/json.hpp"

namespace spillway {

// With an empty line between them, if both have text.
inline void append_paragraph(Json& text, const Json& more) {
  if (text.is_null()) text = "";
  auto& joined = text.get_ref<std::string&>();
  const auto& added = more.get_ref<const std::string&>();
  if (!joined.empty() && !added.empty()) joined += "\n\n";
  joined += added;
}

// For templates that have no place for what an answer says before its calls.
inline void move_preamble_to_reasoning(Json& message) {
  if (message["role"] != "assistant" || !message.contains("tool_calls")) return;
  if (message["content"] == Json("")) return;
  const Json preamble = std::exchange(message["content"], "");
  append_paragraph(message["reasoning_content"], preamble);
}

}  // namespace spillway
