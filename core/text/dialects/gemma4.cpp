// Gemma 4: arguments are JSON with bare keys, and with a token for the quotes and so no escapes.
//
//   <|channel>thought\nReasoning.<channel|><|tool_call>call:f{a:<|"|>text<|"|>,b:[1]}<tool_call|>
#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "text/dialects/call_text.hpp"
#include "text/dialects/families.hpp"
#include "text/dialects/unfinished_call.hpp"
#include "text/marked_text.hpp"
#include "text/messages.hpp"

namespace spillway {
namespace {

// A key may have colons of its own, as "build:dev" has, so it runs to the last before its value.
size_t end_of_bare_word(std::string_view text, std::string_view quote) {
  const size_t end = text.find_first_of("{}[],");
  const std::string_view words = text.substr(0, end);
  const size_t colon = words.substr(0, words.find(quote)).rfind(':');
  return std::min(colon, end);
}

// Puts JSON's quotes around what stands bare or between Gemma's. parse_json then judges the whole.
std::string gemma_as_json(std::string_view text, std::string_view quote) {
  const auto quoted = [](std::string_view word) { return json_text(unmarked(word)); };
  std::string json;
  while (!(text = trimmed(text)).empty()) {
    if (take(text, quote)) {
      const auto inside = take_until(text, quote);
      if (!inside) return {};
      json += quoted(*inside);
    } else if (const size_t end = end_of_bare_word(text, quote); end == 0) {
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

std::vector<ToolCall> read_gemma4_call(std::string_view text, CallEnd end,
                                       const ReplyFormat& format) {
  const bool announced = take(text, "call:");
  const size_t brace = std::min(text.find('{'), text.size());
  const std::string_view name = trimmed(text.substr(0, brace));
  if (!announced && !format.offers(name)) return {};
  const auto read = [&](std::string_view arguments) {
    return call_with_json(name, gemma_as_json(arguments, format.marker("<|\"|>")));
  };
  return listed(read_with_last_brace(text.substr(brace), end, read));
}

// Only within a string: the other values are short.
std::string close_gemma4_call(std::string_view text, const ReplyFormat& format) {
  const std::string quote = format.marker("<|\"|>");
  std::string closers;
  std::string_view rest = text;
  do {
    const auto bare = take_until(rest, quote);
    if (!bare) return {};
    for (const char next : *bare) {
      if (!track_brackets(next, closers)) return {};
    }
  } while (take_until(rest, quote));
  text.remove_suffix(partial_match(rest, quote));
  return std::string(text).append(unwritten_text).append(quote).append(closers);
}

// The template hides a parameter that has the name of one of a schema's keywords, but not if a
// space follows it. Keys in a call are read without it.
void reveal_parameters(Json& schema) {
  if (member(schema, "items").is_object()) reveal_parameters(schema["items"]);
  if (!member(schema, "properties").is_object()) return;
  Json::object_t renamed;
  for (auto& [name, inner] : schema["properties"].get_ref<Json::object_t&>()) {
    reveal_parameters(inner);
    const bool hidden = name == "description" || name == "type" || name == "properties" ||
                        name == "required" || name == "nullable";
    renamed.emplace_back(hidden ? name + " " : name, std::move(inner));
  }
  schema["properties"] = std::move(renamed);
}

// The template ends the model's turn after any content, and opens no other for the assistant's next
// message. So a turn's content goes to its last message, or while it is open into the reasoning,
// which is shown until the user speaks again.
Json with_content_last(Json messages) {
  const auto last_question = std::find_if(messages.rbegin(), messages.rend(),
                                          [](const Json& turn) { return has_role(turn, "user"); });
  Json turns = Json::array();
  Json said = "";
  for (auto message = messages.begin(); message != messages.end(); ++message) {
    if (has_role(*message, "assistant")) {
      message->erase("reasoning");  // which the template would prefer to reasoning_content
      append_paragraph(said, text_at(*message, "content"));
      (*message)["content"] = "";
      const auto next = std::find_if(message + 1, messages.end(),
                                     [](const Json& turn) { return !has_role(turn, "tool"); });
      if (has_calls(*message) && message >= last_question.base()) {
        append_paragraph((*message)["reasoning_content"],
                         std::exchange(said, "").get<std::string>());
      } else if (next == messages.end() || !has_role(*next, "assistant")) {
        (*message)["content"] = std::exchange(said, "");
      } else if (!has_calls(*message)) {
        continue;
      }
    }
    turns.push_back(std::move(*message));
  }
  return turns;
}

void adapt_for_gemma4(Json& variables) {
  for (Json& tool : variables["tools"]) {
    if (tool["function"].contains("parameters")) reveal_parameters(tool["function"]["parameters"]);
  }
  Json& messages = variables["messages"];
  messages = with_content_last(std::move(messages));
  // The template's own default for a result that matches no call never takes effect.
  for (Json& message : messages) {
    if (has_role(message, "tool")) message.emplace("name", "unknown");
  }
}

}  // namespace

Dialect gemma4_dialect() {
  return {.family = Dialect::Family::gemma4,
          .think_open = "<|channel>",
          .think_label = "thought",
          .think_close = "<channel|>",
          .thinks_anywhere = true,
          .call_open = "<|tool_call>",
          .call_close = "<tool_call|>",
          .read_calls = read_gemma4_call,
          .close_call = close_gemma4_call,
          .adapt = adapt_for_gemma4};
}

}  // namespace spillway
