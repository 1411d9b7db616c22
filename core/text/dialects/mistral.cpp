// Mistral: [TOOL_CALLS] comes before a JSON list of calls, or in later models before each call:
//
//   [TOOL_CALLS]f[CALL_ID]abc123XYZ[ARGS]{...}
#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "text/dialects/call_text.hpp"
#include "text/dialects/families.hpp"
#include "text/dialects/unfinished_call.hpp"
#include "text/messages.hpp"

namespace spillway {
namespace {

std::vector<ToolCall> read_mistral_calls(std::string_view text, CallEnd /*end*/,
                                         const ReplyFormat& format) {
  // The list may be left out, and so may [ARGS].
  if (trimmed(text).starts_with('{')) return listed(described_call(mended_json_in(text)));
  if (!trimmed(text).starts_with('[')) {
    if (const auto head = take_until(text, format.marker("[ARGS]"))) {
      return listed(call_with_json(head->substr(0, head->find(format.marker("[CALL_ID]"))), text));
    }
    const size_t brace = std::min(text.find('{'), text.size());
    const std::string_view name = trimmed(text.substr(0, brace));
    return listed(format.offers(name) ? call_with_json(name, text.substr(brace)) : std::nullopt);
  }
  std::vector<ToolCall> calls;
  for (const Json& described : mended_json_in(text)) {
    auto call = described_call(described);
    if (!call) return {};
    calls.push_back(std::move(*call));
  }
  return calls;
}

// The templates take only ids of nine letters and digits, which OpenAI's are not.
void shorten_call_id(Json& owner, const char* key) {
  constexpr size_t length = 9;
  const std::string id(text_at(owner, key));
  if (id.size() == length && std::ranges::all_of(id, [](uint8_t c) { return isalnum(c) != 0; })) {
    return;
  }
  owner[key] = fmt::format("{:09x}", std::hash<std::string>()(id)).substr(0, length);
}

void adapt_for_mistral(Json& variables) {
  size_t position = 0;
  for (Json& message : variables["messages"]) {
    // The templates list the tools before each message that equals the user's last.
    message["position"] = position++;
    if (has_role(message, "tool")) shorten_call_id(message, "tool_call_id");
    if (!message.contains("tool_calls")) continue;
    for (Json& call : message["tool_calls"]) shorten_call_id(call, "id");
  }
}

// These templates take past reasoning as a part of the content.
void adapt_for_mistral_reasoning(Json& variables) {
  adapt_for_mistral(variables);
  for (Json& message : variables["messages"]) {
    const Json& reasoning = member(message, "reasoning_content");
    if (message["role"] != "assistant" || reasoning.is_null() || reasoning == Json("")) continue;
    message["content"] = Json::array({{{"type", "thinking"}, {"thinking", reasoning}},
                                      {{"type", "text"}, {"text", message["content"]}}});
  }
}

}  // namespace

Dialect mistral_dialect() {
  return {.family = Dialect::Family::mistral,
          .call_open = "[TOOL_CALLS]",
          .read_calls = read_mistral_calls,
          .close_call = close_json_call,
          .adapt = adapt_for_mistral};
}

Dialect mistral_reasoning_dialect() {
  Dialect dialect = mistral_dialect();
  dialect.think_open = "[THINK]";
  dialect.think_close = "[/THINK]";
  dialect.think_padding = "";
  dialect.adapt = adapt_for_mistral_reasoning;
  return dialect;
}

}  // namespace spillway
