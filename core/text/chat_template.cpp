#include "text/chat_template.hpp"

#include <array>
#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "text/continuation.hpp"
#include "text/history.hpp"
#include "text/jinja/template.hpp"
#include "text/messages.hpp"
#include "text/prompt_length.hpp"
#include "text/quoted_markers.hpp"
#include "text/template_variables.hpp"

namespace spillway {
namespace {

Json given_variables(const ChatOptions& options) {
  Json variables = Json::object();
  if (options.variables != nullptr && !options.variables->is_null()) variables = *options.variables;
  if (!variables.is_object()) refuse("the template's variables must be an object.");
  variables["documents"] = nullptr;
  if (options.thinking) variables["enable_thinking"] = *options.thinking;
  if (!options.effort.empty()) variables.emplace("reasoning_effort", options.effort);
  return variables;
}

}  // namespace

ChatTemplate::ChatTemplate(const Tokenizer& tokenizer, const std::string& replacement)
    : tokenizer_(tokenizer),
      source_(replacement.empty() ? tokenizer.vocabulary().chat_template : replacement) {
  const Vocabulary& vocabulary = tokenizer.vocabulary();
  if (source_.empty()) {
    refuse(
        "this model has no chat template, so it can only continue plain text. For a conversation, "
        "use an instruct model or --chat-template.");
  }
  plain_ = std::make_unique<jinja::Template>(source_);
  const bool second = replacement.empty() && !vocabulary.tool_template.empty();
  tool_source_ = template_for_tools(second ? vocabulary.tool_template : source_);
  if (!tool_source_.empty() && tool_source_ != source_) {
    with_tools_ = std::make_unique<jinja::Template>(tool_source_);
  }
  if (ignores_the_user()) {
    refuse(
        "the chat template leaves the user's message out of the prompt. It must be in Jinja, and "
        "write the `content` of each of the `messages`.");
  }
}

bool ChatTemplate::ignores_the_user() const {
  const ChatOptions options;
  const auto prompt_for = [&](const char* text) {
    return apply_to_texts(std::array{ChatMessage{"user", text}}, options).text;
  };
  try {
    return prompt_for("Hi") == prompt_for("Good day");
  } catch (const Failure&) {
    return false;  // it wants more than that, and says so to each request that lacks it
  }
}

ChatTemplate::~ChatTemplate() = default;

ChatPrompt ChatTemplate::apply(const Json& messages, const ChatOptions& options) const {
  const Vocabulary& vocabulary = tokenizer_.vocabulary();
  const bool has_tools = options.tools != nullptr && !options.tools->empty();
  const bool second = has_tools && with_tools_;
  const std::string& source = has_tools ? tool_source_ : source_;
  ChatPrompt prompt{.template_source = source};
  Dialect& dialect = prompt.reply.dialect = dialect_of(source);
  const Json settings = given_variables(options);
  Json history = plain_messages(messages);
  if (has_tools) {
    if (source.empty()) {
      refuse(
          "this model's chat template has no place for tools. Leave them out, or use a model that "
          "was trained to call them.");
    }
    check_tools(*options.tools);
    prompt.reply.tools = std::make_shared<Json>(*options.tools);
  }

  const auto render = [&](Json turns, const Json& tools, bool new_turn) {
    Json variables = settings;
    variables["tools"] = tools;
    variables["add_generation_prompt"] = new_turn;
    variables["messages"] = std::move(turns);
    dialect.adapt_variables(variables);
    const jinja::Dict values = template_variables(std::move(variables), vocabulary);
    return (second ? with_tools_ : plain_)->render(values, options.now);
  };
  const TemplateProbe probe(
      [&](Json turns, const Json& tools) {
        return std::string(render(std::move(turns), tools, true).view());
      },
      has_tools);
  if (has_tools && dialect.read_calls != nullptr && !probe.writes_calls_in(dialect)) {
    dialect.read_calls = nullptr;
  }
  const QuotedMarkers quoted(dialect);
  const auto render_fitted = [&](Json turns, bool new_turn) {
    turns = fit_history(std::move(turns), probe, dialect);
    quoted.hide(turns);
    return quoted.restore(render(std::move(turns), has_tools ? *options.tools : Json(), new_turn));
  };
  const auto [text, start] = options.add_generation_prompt
                                 ? open_prompt(std::move(history), dialect, render_fitted)
                                 : OpenPrompt{render_fitted(std::move(history), false)};
  screen_prompt_length(tokenizer_, text.view(), options.context);
  prompt.text = text.view();
  prompt.tokens = tokenizer_.encode(text.view(), text.origins(), true);
  for (const Token token : tokenizer_.markers()) {
    prompt.reply.marker_tokens.insert(vocabulary.spellings[token]);
  }
  prompt.reply.start = start;
  prompt.reply.starts_with_space = !prompt.reply.continues() &&
                                   vocabulary.algorithm == Vocabulary::Algorithm::sentence_piece &&
                                   vocabulary.add_space_prefix;
  return prompt;
}

ChatPrompt ChatTemplate::apply_to_texts(std::span<const ChatMessage> messages,
                                        const ChatOptions& options) const {
  Json list = Json::array();
  for (const auto& [role, content] : messages)
    list.push_back({{"role", role}, {"content", content}});
  return apply(list, options);
}

}  // namespace spillway
