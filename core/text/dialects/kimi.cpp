// Kimi K2: between <|tool_calls_section_begin|> and <|tool_calls_section_end|>, each call is
//
//   <|tool_call_begin|>functions.f:0<|tool_call_argument_begin|>{...}<|tool_call_end|>
#include <fmt/core.h>

#include <map>
#include <nlohmann/json.hpp>

#include "text/dialects/call_section.hpp"
#include "text/dialects/call_text.hpp"
#include "text/dialects/families.hpp"
#include "text/messages.hpp"

namespace spillway {
namespace {

std::string_view name_in_kimi_id(std::string_view id, std::string_view& /*body*/) {
  id = trimmed(id);
  take(id, "functions.");
  const size_t colon = id.find_last_not_of("0123456789");
  return colon != std::string_view::npos && id[colon] == ':' ? id.substr(0, colon) : id;
}

constexpr SectionForm kimi_section = {"<|tool_call_begin|>", "<|tool_call_argument_begin|>",
                                      "<|tool_call_end|>", name_in_kimi_id};

// Only its id says which function a call is of, so each gets the one that the model would write.
void number_calls(Json& messages) {
  size_t count = 0;
  std::multimap<std::string, std::string> unanswered;  // by the client's id
  for (Json& message : messages) {
    if (has_role(message, "tool")) {
      const std::string given(text_at(message, "tool_call_id"));
      const auto call = unanswered.lower_bound(given);
      if (call == unanswered.end() || call->first != given) continue;
      message["tool_call_id"] = unanswered.extract(call).mapped();
    } else if (has_calls(message)) {
      unanswered.clear();
      for (Json& call : message["tool_calls"]) {
        const std::string id =
            fmt::format("functions.{}:{}", text_at(call["function"], "name"), count++);
        unanswered.emplace(text_at(call, "id"), id);
        call["id"] = id;
      }
    }
  }
}

void adapt_for_kimi(Json& variables) {
  copy_thinking_switch(variables);
  number_calls(variables["messages"]);
}

}  // namespace

Dialect kimi_dialect() {
  return {.family = Dialect::Family::kimi,
          .think_padding = "",
          .call_open = "<|tool_calls_section_begin|>",
          .call_close = "<|tool_calls_section_end|>",
          .call_start = kimi_section.begin,
          .read_calls =
              [](std::string_view text, CallEnd end, const ReplyFormat& format) {
                return read_section(text, end, format, kimi_section);
              },
          .close_call =
              [](std::string_view text, const ReplyFormat& format) {
                return close_section(text, format, kimi_section);
              },
          .adapt = adapt_for_kimi};
}

}  // namespace spillway
