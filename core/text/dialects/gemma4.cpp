// Gemma 4: arguments are JSON with bare keys, and with a token for the quotes and so no escapes.
//
//   <|channel>thought\nReasoning.<channel|><|tool_call>call:f{a:<|"|>text<|"|>,b:[1]}<tool_call|>
#include <nlohmann/json.hpp>

#include "text/dialects/call_text.hpp"
#include "text/dialects/families.hpp"
#include "text/dialects/history.hpp"
#include "text/marked_text.hpp"

namespace spillway {
namespace {

// Puts JSON's quotes around what stands bare or between Gemma's. parse_json then judges the whole.
std::string gemma_as_json(std::string_view text, std::string_view quote) {
  constexpr std::string_view punctuation = "{}[],:";
  const auto quoted = [](std::string_view word) { return json_text(unmarked(word)); };
  std::string json;
  while (!(text = trimmed(text)).empty()) {
    if (take(text, quote)) {
      const auto inside = take_until(text, quote);
      if (!inside) return {};
      json += quoted(*inside);
    } else if (const size_t end = text.find_first_of(punctuation); end == 0) {
      json += text[0];
      text.remove_prefix(1);
    } else if (end != std::string_view::npos) {
      const std::string_view word = trimmed(text.substr(0, end));
      const Json literal = literal_in(word);
      const bool bare_key = text[end] == ':' && !literal.is_string();
      if (!bare_key && literal.is_discarded()) return {};
      json += bare_key ? quoted(word) : json_text(literal);
      text.remove_prefix(end);
    } else {
      return {};
    }
  }
  return json;
}

std::vector<ToolCall> read_gemma4_call(std::string_view text, const ReplyFormat& format) {
  if (!take(text, "call:")) return {};
  const size_t brace = std::min(text.find('{'), text.size());
  return listed(call_with_json(text.substr(0, brace),
                               gemma_as_json(text.substr(brace), format.marker("<|\"|>"))));
}

// The template would write such words after the tool's result, end the turn and open no other.
void adapt_for_gemma4(Json& variables) {
  for (Json& message : variables["messages"]) move_preamble_to_reasoning(message);
}

}  // namespace

Dialect gemma4_dialect() {
  return {.think_open = "<|channel>",
          .think_label = "thought",
          .think_close = "<channel|>",
          .thinks_anywhere = true,
          .call_open = "<|tool_call>",
          .call_close = "<tool_call|>",
          .read_calls = read_gemma4_call,
          .adapt = adapt_for_gemma4};
}

}  // namespace spillway
