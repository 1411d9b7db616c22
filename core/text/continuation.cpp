#include "text/continuation.hpp"

#include <fmt/core.h>

#include <nlohmann/json.hpp>
#include <optional>

#include "text/dialects/call_text.hpp"
#include "text/messages.hpp"

namespace spillway {
namespace {

using jinja::Text;
using Start = ReplyFormat::Start;

std::string thought_opening(const Dialect& dialect) {
  return fmt::format("{}{}", dialect.think_open, dialect.think_label);
}

// Where the template's own `marker` starts, if only white space follows it. Else npos.
size_t final_marker(const Text& prompt, std::string_view marker) {
  const std::string_view text = prompt.view().substr(0, prompt.view().find_last_not_of(" \n") + 1);
  const bool ends = text.ends_with(marker) && prompt.origins()[text.size() - 1] == Origin::program;
  return ends ? text.size() - marker.size() : Text::npos;
}

OpenPrompt new_turn(Text prompt, const Dialect& dialect) {
  const Start start = final_marker(prompt, dialect.think_close) != Text::npos ? Start::after_thought
                      : final_marker(prompt, thought_opening(dialect)) != Text::npos
                          ? Start::in_thought
                          : Start::plain;
  return {std::move(prompt), start};
}

// The start of a turn, without the thought that the template may have opened or closed.
Text before_thought(const Text& prompt, const Dialect& dialect) {
  const Text open = prompt.slice(0, final_marker(prompt, dialect.think_close));
  return open.slice(0, final_marker(open, thought_opening(dialect)));
}

// For content that has its thought within it, as a model writes it.
OpenPrompt continue_written_thought(Text prompt, std::string_view reasoning,
                                    std::string_view content, const Dialect& dialect) {
  const bool opened = take(content, dialect.think_open);
  prompt.append(dialect.think_open);
  if (!opened) prompt.append(dialect.think_padding);
  prompt.append(reasoning, Origin::model);
  prompt.append(content, Origin::model);
  const Start start = trimmed(content).empty()                    ? Start::in_thought
                      : !take_until(content, dialect.think_close) ? Start::mid_thought
                      : trimmed(content).empty()                  ? Start::after_thought
                                                                  : Start::mid_content;
  return {std::move(prompt), start};
}

// All that the template writes before the last message's content, if that includes its reasoning.
// Templates trim content, so a placeholder stands in for it.
std::optional<Text> before_content(Json messages, const RenderHistory& render) {
  constexpr std::string_view placeholder = "TheContentToBeContinued";
  const std::string reasoning(trimmed(text_at(messages.back(), "reasoning_content")));
  messages.back()["content"] = placeholder;
  const Text whole = render(std::move(messages), false);
  const size_t at = whole.view().rfind(placeholder);
  if (at == Text::npos || whole.find(reasoning) > at) return std::nullopt;
  return whole.slice(0, at);
}

}  // namespace

OpenPrompt open_prompt(Json messages, const Dialect& dialect, const RenderHistory& render) {
  while (!messages.empty() && is_empty_answer(messages.back())) messages.erase(messages.size() - 1);
  if (messages.empty() || !is_answer(messages.back())) {
    return new_turn(render(std::move(messages), true), dialect);
  }
  const std::string content(text_at(messages.back(), "content"));
  const std::string reasoning(text_at(messages.back(), "reasoning_content"));
  const bool written_thought = dialect.holds_thought(content);
  if (!content.empty() && !written_thought) {
    if (std::optional<Text> prompt = before_content(messages, render)) {
      prompt->append(content, Origin::model);
      return {std::move(*prompt), Start::mid_content};
    }
  }

  // Templates close or drop an answer's thought, so it is written here, into a new turn.
  messages.erase(messages.size() - 1);
  Text prompt = before_thought(render(std::move(messages), true), dialect);
  if (written_thought) {
    return continue_written_thought(std::move(prompt), reasoning, content, dialect);
  }
  if (!reasoning.empty()) {
    prompt.append(thought_opening(dialect).append(dialect.think_padding));
    prompt.append(reasoning, Origin::model);
    if (content.empty()) return {std::move(prompt), Start::mid_thought};
    prompt.append(fmt::format("{}{}", dialect.think_padding, dialect.think_close));
  }
  prompt.append(content, Origin::model);
  return {std::move(prompt), Start::mid_content};
}

}  // namespace spillway
