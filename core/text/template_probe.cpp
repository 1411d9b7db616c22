#include "text/template_probe.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "text/reply_parser.hpp"

namespace spillway {
namespace {

constexpr std::string_view function_name = "probed_function";
constexpr std::string_view argument_start = "ProbedArgument";

// Makes up a history, and keeps the words in it that must reach the prompt.
class Sample {
 public:
  Sample(std::string_view shape, bool with_tools) {
    for (const char letter : shape) messages.push_back(message(letter));
    if (!with_tools) return;
    tools = parse_json(R"([{"type": "function", "function": {"name": "", "description": "",
        "parameters": {"type": "object", "required": ["key"],
                       "properties": {"key": {"type": "string", "description": "Any."}}}}}])",
                       "the probe's tools");
    tools[0]["function"]["name"] = function_name;
    tools[0]["function"]["description"] = word("ProbedTool");
  }

  Json messages = Json::array();
  Json tools;
  std::vector<std::string> words;

 private:
  std::string word(std::string_view start) {
    return words.emplace_back(fmt::format("{}{}x", start, words.size()));
  }

  Json message(char letter) {
    const auto is_one_of = [&](std::string_view letters) {
      return letters.find(letter) != std::string_view::npos;
    };
    Json made;
    made["role"] = letter == 's'   ? "system"
                   : letter == 'u' ? "user"
                   : letter == 't' ? "tool"
                                   : "assistant";
    made["content"] = is_one_of("ecd") ? "" : word("ProbedText");
    if (letter == 't') made["tool_call_id"] = fmt::format("{:09}", results_++);
    if (is_one_of("cpd")) made["tool_calls"].push_back(call());
    if (letter == 'd') made["tool_calls"].push_back(call());
    return made;
  }

  Json call() {
    Json made = {{"id", fmt::format("{:09}", calls_++)}, {"type", "function"}};
    made["function"]["name"] = function_name;
    made["function"]["arguments"]["key"] = word(argument_start);
    return made;
  }

  size_t calls_ = 0;
  size_t results_ = 0;
};

}  // namespace

std::optional<std::string> TemplateProbe::complete_prompt(std::string_view shape) const {
  Sample sample(shape, with_tools_);
  try {
    std::string prompt = render_(std::move(sample.messages), sample.tools);
    const auto shown = [&](const std::string& word) {
      return prompt.find(word) != std::string::npos;
    };
    if (std::ranges::all_of(sample.words, shown)) return prompt;
  } catch (const Failure&) {
    // That is an answer too.
  }
  return std::nullopt;
}

bool TemplateProbe::shows(std::string_view shape) const {
  return complete_prompt(shape).has_value();
}

bool TemplateProbe::writes_calls_in(const Dialect& dialect) const {
  const std::optional<std::string> prompt = complete_prompt("uct");
  // Some templates describe the form of a call, but never write one.
  if (!prompt) return shows("u");
  const size_t argument = prompt->find(argument_start);
  const size_t name = prompt->rfind(function_name, argument);
  const size_t open = prompt->rfind(dialect.call_open.empty() ? "{" : dialect.call_open, name);
  if (open == std::string::npos) return false;
  const size_t start = open + dialect.call_open.size();
  const ReplyFormat format{.dialect = dialect,
                           .tools = std::make_shared<Json>(Sample("", true).tools)};
  // Some dialects have no marker for the end, so each bracket may be it.
  constexpr size_t longest_ending = 100;
  for (size_t end = argument;
       (end = prompt->find_first_of("}]>", end)) < argument + longest_ending;) {
    const std::string_view text = std::string_view(*prompt).substr(start, ++end - start);
    const auto calls = dialect.read_calls(text, CallEnd::marker, format);
    if (!calls.empty() && calls[0].name == function_name &&
        calls[0].arguments.starts_with(fmt::format(R"({{"key":"{})", argument_start))) {
      return true;
    }
  }
  return false;
}

}  // namespace spillway
