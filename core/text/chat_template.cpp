#include "text/chat_template.hpp"

#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "text/jinja/limits.hpp"
#include "text/jinja/template.hpp"
#include "text/messages.hpp"
#include "text/prompt_length.hpp"

namespace spillway {
namespace {

using jinja::Dict;
using jinja::List;
using jinja::Text;
using jinja::Value;

Value template_value(const Json& json, size_t depth = 0) {
  jinja::check_depth(depth);
  if (json.is_string()) return Text(json.get_ref<const std::string&>(), Origin::user);
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number()) {
    const bool fits = json.is_number_integer() && json.get<double>() < 0x1p63;
    return fits ? Value(json.get<int64_t>()) : Value(json.get<double>());
  }
  if (json.is_null()) return nullptr;
  List items;
  Dict entries;
  for (auto entry = json.begin(); entry != json.end(); ++entry) {
    Value item = template_value(*entry, depth + 1);
    if (json.is_array()) {
      items.push_back(std::move(item));
    } else {
      entries.emplace_back(Text(entry.key(), Origin::user), std::move(item));
    }
  }
  return json.is_array() ? Value(std::move(items)) : Value(std::move(entries));
}

// Some templates build a control token from the role, which is one of four known words.
Value message_value(const Json& message) {
  Dict fields = template_value(message).dict();
  const auto& role = message["role"].get_ref<const std::string&>();
  set_entry(fields, Text("role"), Text(role));
  if (const Json& content = message["content"]; role == "assistant" && content.is_string()) {
    set_entry(fields, Text("content"), Text(content.get_ref<const std::string&>(), Origin::model));
  }
  return fields;
}

Json given_variables(const Json& messages, const ChatOptions& options) {
  Json variables = Json::object();
  if (options.variables != nullptr && !options.variables->is_null()) variables = *options.variables;
  if (!variables.is_object()) refuse("the template's variables must be an object.");
  variables["messages"] = plain_messages(messages);
  variables["tools"] = nullptr;
  variables["documents"] = nullptr;
  variables["add_generation_prompt"] = options.add_generation_prompt;
  if (options.thinking) variables["enable_thinking"] = *options.thinking;
  if (!options.effort.empty()) variables.emplace("reasoning_effort", options.effort);
  return variables;
}

Dict template_variables(Json given, const Vocabulary& vocabulary) {
  List turns;
  for (const Json& message : given["messages"]) turns.push_back(message_value(message));
  given.erase("messages");
  Dict variables = template_value(given).dict();
  const auto spelled = [&](std::optional<Token> token) {
    return Text(token ? vocabulary.spellings[*token] : "");
  };
  set_entry(variables, Text("messages"), std::move(turns));
  set_entry(variables, Text("bos_token"), spelled(vocabulary.bos));
  set_entry(variables, Text("eos_token"), spelled(vocabulary.eos));
  return variables;
}

ReplyFormat::Start start_after(const Text& prompt, const Dialect& dialect) {
  const Text text = prompt.strip(Text::Side::right);
  const auto ends_with = [&](std::string_view marker) {
    return text.view().ends_with(marker) && text.origins().back() == Origin::program;
  };
  if (ends_with(dialect.think_close)) return ReplyFormat::Start::after_thought;
  const bool thinks = ends_with(fmt::format("{}{}", dialect.think_open, dialect.think_label));
  return thinks ? ReplyFormat::Start::in_thought : ReplyFormat::Start::plain;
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
  if (replacement.empty() && !vocabulary.tool_template.empty()) {
    with_tools_ = std::make_unique<jinja::Template>(vocabulary.tool_template);
  }
}

ChatTemplate::~ChatTemplate() = default;

ChatPrompt ChatTemplate::apply(const Json& messages, const ChatOptions& options) const {
  const Vocabulary& vocabulary = tokenizer_.vocabulary();
  const bool has_tools = options.tools != nullptr && !options.tools->empty();
  const bool second = has_tools && with_tools_;
  const std::string& source = second ? vocabulary.tool_template : source_;
  ChatPrompt prompt;
  const Dialect& dialect = prompt.reply.dialect = dialect_of(source);

  Json variables = given_variables(messages, options);
  if (has_tools) {
    if (source.find("tools") == std::string::npos) {
      refuse(
          "this model's chat template has no place for tools. Leave them out, or use a model that "
          "was trained to call them.");
    }
    check_tools(*options.tools);
    variables["tools"] = *options.tools;
    prompt.reply.tools = std::make_shared<Json>(*options.tools);
  }
  if (dialect.adapt != nullptr) dialect.adapt(variables);

  const Text text = (second ? with_tools_ : plain_)
                        ->render(template_variables(std::move(variables), vocabulary), options.now);
  screen_prompt_length(tokenizer_, text.view(), options.context);
  prompt.text = text.view();
  prompt.tokens = tokenizer_.encode(text.view(), text.origins(), true);
  for (const Token token : tokenizer_.markers()) {
    prompt.reply.marker_tokens.insert(vocabulary.spellings[token]);
  }
  prompt.reply.start = start_after(text, dialect);
  prompt.reply.starts_with_space =
      vocabulary.algorithm == Vocabulary::Algorithm::sentence_piece && vocabulary.add_space_prefix;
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
