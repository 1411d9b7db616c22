// gpt-oss: what its template needs. channel_reader.cpp reads its answers.
#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "text/dialects/families.hpp"
#include "text/messages.hpp"

namespace spillway {
namespace {

// The template adds these to its own text, so they must be strings.
void spell_out_tool(Json& function) {
  if (Json& description = function["description"]; description.is_null()) description = "";
  if (!member(member(function, "parameters"), "properties").is_object()) return;
  for (Json& schema : function["parameters"]["properties"]) {
    const bool added = !member(schema, "enum").empty() || !member(schema, "oneOf").empty();
    if (added && schema.contains("default") && !schema["default"].is_string()) {
      schema["default"] = json_text(schema["default"]);
    }
  }
}

// The template refuses an answer that quotes a header, though it would stay text.
std::string with_headers_broken(std::string_view text) {
  constexpr std::string_view word_joiner = "\u2060";
  std::string broken;
  for (size_t at = 0; (at = text.find("<|message|>")) != std::string_view::npos;) {
    const std::string_view head = text.substr(0, at);
    broken += head;
    if (head.ends_with("<|channel|>analysis") || head.ends_with("<|channel|>final")) {
      broken += word_joiner;
    }
    broken += text[at];
    text.remove_prefix(at + 1);
  }
  return broken.append(text);
}

// What an answer says before a call has a place only in its reasoning, and the template drops that
// once a final answer follows. From then on it is a message of its own.
Json with_preambles_placed(Json messages) {
  const auto last_answer = std::find_if(messages.rbegin(), messages.rend(), is_answer);
  Json turns = Json::array();
  for (auto message = messages.begin(); message != messages.end(); ++message) {
    if (has_calls(*message) && !text_at(*message, "content").empty()) {
      const std::string preamble = std::exchange((*message)["content"], "");
      if (message < last_answer.base()) {
        turns.push_back({{"role", "assistant"}, {"content", preamble}});
      } else {
        append_paragraph((*message)["reasoning_content"], preamble);
      }
    }
    turns.push_back(std::move(*message));
  }
  return turns;
}

void adapt_for_harmony(Json& variables) {
  for (Json& tool : variables["tools"]) spell_out_tool(tool["function"]);
  Json& messages = variables["messages"];
  messages = with_preambles_placed(std::move(messages));
  for (Json& message : messages) {
    if (!has_role(message, "assistant")) continue;
    message["content"] = with_headers_broken(text_at(message, "content"));
    if (message.contains("reasoning_content")) {
      message["thinking"] = with_headers_broken(text_at(message, "reasoning_content"));
    }
  }
}

}  // namespace

Dialect harmony_dialect() {
  return {.layout = Dialect::Layout::channels,
          .family = Dialect::Family::harmony,
          .think_open = "<|channel|>analysis<|message|>",
          .think_close = "<|end|><|start|>assistant<|channel|>final<|message|>",
          .think_padding = "",
          .efforts = {"low", "medium", "high"},
          .adapt = adapt_for_harmony};
}

}  // namespace spillway
