// gpt-oss: what its template needs. channel_reader.cpp reads its answers.
#include <map>

#include "base/error.hpp"
#include "text/dialects/families.hpp"
#include "text/dialects/history.hpp"

namespace spillway {
namespace {

// The model knows three efforts, and always reasons.
void settle_effort(Json& variables) {
  if (member(variables, "enable_thinking") == false) variables["reasoning_effort"] = "low";
  if (!variables.contains("reasoning_effort")) return;
  Json& effort = variables["reasoning_effort"];
  if (effort == "none" || effort == "minimal") effort = "low";
  if (effort == "xhigh" || effort == "max") effort = "high";
  if (effort != "low" && effort != "medium" && effort != "high") {
    refuse("reasoning_effort is {}, but this model takes low, medium or high.", json_text(effort));
  }
}

// The template shows only the first system message.
Json with_one_system_message(Json messages) {
  Json instructions;
  Json kept = Json::array();
  for (Json& message : messages) {
    if (message["role"] == "system") {
      append_paragraph(instructions, message["content"]);
    } else {
      kept.push_back(std::move(message));
    }
  }
  if (!instructions.is_null()) {
    kept.insert(kept.begin(), Json{{"role", "system"}, {"content", std::move(instructions)}});
  }
  return kept;
}

// The template shows only a message's first call, and credits a result to the call before it.
Json with_one_call_a_message(Json messages) {
  Json turns = Json::array();
  for (size_t next = 0; next < messages.size();) {
    Json message = std::move(messages[next++]);
    if (member(message, "tool_calls").size() < 2) {
      turns.push_back(std::move(message));
      continue;
    }
    std::multimap<std::string, Json> results;
    for (; next < messages.size() && messages[next]["role"] == "tool"; ++next) {
      results.emplace(json_text(member(messages[next], "tool_call_id")), messages[next]);
    }
    for (const Json& call : std::exchange(message["tool_calls"], {})) {
      message["tool_calls"] = Json::array({call});
      turns.push_back(std::exchange(message, {{"role", "assistant"}, {"content", ""}}));
      const std::string id = json_text(member(call, "id"));
      if (results.contains(id)) turns.push_back(results.extract(results.lower_bound(id)).mapped());
    }
    if (!results.empty()) {
      refuse("the tool_call_id {} answers none of the calls before it.", results.begin()->first);
    }
  }
  return turns;
}

void adapt_for_harmony(Json& variables) {
  settle_effort(variables);
  for (Json& tool : variables["tools"]) {
    Json& description = tool["function"]["description"];
    if (description.is_null()) description = "";
  }
  Json& messages = variables["messages"];
  for (Json& message : messages) {
    move_preamble_to_reasoning(message);
    if (Json reasoning = member(message, "reasoning_content"); !reasoning.is_null()) {
      message["thinking"] = std::move(reasoning);
    }
  }
  messages = with_one_call_a_message(with_one_system_message(std::move(messages)));
}

}  // namespace

Dialect harmony_dialect() {
  return {.layout = Dialect::Layout::channels, .adapt = adapt_for_harmony};
}

}  // namespace spillway
