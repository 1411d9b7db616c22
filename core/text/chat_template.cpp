#include "text/chat_template.hpp"

#include <nlohmann/json.hpp>

#include "host/error.hpp"
#include "text/jinja/limits.hpp"
#include "text/jinja/template.hpp"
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

const std::string& text_member(const Json& object, std::string_view key, std::string_view where) {
  const Json& value = member(object, key);
  if (!value.is_string()) refuse("{}.{} must be a string, not {}.", where, key, value.type_name());
  return value.get_ref<const std::string&>();
}

// Most templates take only a string, so parts are joined.
std::string content_of(const Json& message, const std::string& where) {
  const Json& content = member(message, "content");
  if (!content.is_array()) return text_member(message, "content", where);
  std::string joined;
  for (size_t index = 0; index < content.size(); ++index) {
    const std::string part = fmt::format("{}.content[{}]", where, index);
    if (const std::string& type = text_member(content[index], "type", part); type != "text") {
      refuse("{} has the type '{}', but only text is supported.", part, type);
    }
    if (index > 0) joined += '\n';
    joined += text_member(content[index], "text", part);
  }
  return joined;
}

// The API sends arguments as a string of JSON, and templates expect the object.
Value tool_calls_value(Json calls, const std::string& where) {
  if (!calls.is_array()) refuse("{}.tool_calls must be a list.", where);
  for (size_t index = 0; index < calls.size(); ++index) {
    const std::string function = fmt::format("{}.tool_calls[{}].function", where, index);
    text_member(member(calls[index], "function"), "name", function);
    Json& arguments = calls[index]["function"]["arguments"];
    if (arguments.is_null() || arguments == Json("")) arguments = Json::object();
    if (arguments.is_string()) {
      arguments = parse_json(arguments.get<std::string>(), function + ".arguments");
    }
  }
  return template_value(calls);
}

Value message_value(const Json& message, const std::string& where) {
  std::string role = text_member(message, "role", where);
  if (role == "developer") role = "system";
  if (role != "system" && role != "user" && role != "assistant" && role != "tool") {
    refuse("{}.role is '{}', but must be system, developer, user, assistant or tool.", where, role);
  }
  const bool answer = role == "assistant";
  const Origin origin = answer ? Origin::model : Origin::user;
  const bool silent = answer && member(message, "content").is_null();

  // Some templates build a control token from the role, which is one of four known words.
  Dict fields = {{Text("role"), Text(role)},
                 {Text("content"), Text(silent ? "" : content_of(message, where), origin)}};
  for (auto field = message.begin(); field != message.end(); ++field) {
    // Templates test whether a key such as tool_calls is there, so an empty one must not be.
    if (field.key() == "role" || field.key() == "content" || field->empty()) continue;
    fields.emplace_back(Text(field.key(), Origin::user), field.key() == "tool_calls"
                                                             ? tool_calls_value(*field, where)
                                                             : template_value(*field));
  }
  return fields;
}

void describe_tools(const Json& tools, std::string_view source, ReplyFormat& format) {
  const auto mentions = [source](std::string_view text) { return source.find(text) != Text::npos; };
  if (!tools.is_array()) refuse("tools must be a list.");
  if (!mentions("tools")) {
    refuse(
        "this model's chat template has no place for tools. Leave them out, or use a model that "
        "was trained to call them.");
  }
  format.calls = mentions("<tool_call>") && !mentions("<arg_key>") ? ReplyFormat::Calls::tagged
                 : mentions("<|start_header_id|>")                 ? ReplyFormat::Calls::bare_json
                                                                   : ReplyFormat::Calls::unknown;
  for (size_t index = 0; index < tools.size(); ++index) {
    const Json& function = member(tools[index], "function");
    auto& texts =
        format.tools[text_member(function, "name", fmt::format("tools[{}].function", index))];
    const Json& properties = member(member(function, "parameters"), "properties");
    if (!properties.is_object()) continue;
    for (auto property = properties.begin(); property != properties.end(); ++property) {
      if (member(*property, "type") == "string") texts.insert(property.key());
    }
  }
}

bool opens_thinking(const Text& prompt) {
  constexpr std::string_view tag = "<think>";
  const Text trimmed = prompt.strip(Text::Side::right);
  return trimmed.view().ends_with(tag) && trimmed.origins().back() == Origin::program;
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
  if (!messages.is_array() || messages.empty()) refuse("messages must be a list of one or more.");
  const Vocabulary& vocabulary = tokenizer_.vocabulary();
  const bool has_tools = options.tools != nullptr && !options.tools->empty();
  const bool second = has_tools && with_tools_;
  ChatPrompt prompt;

  Dict variables;
  if (options.variables != nullptr && !options.variables->is_null()) {
    if (!options.variables->is_object()) refuse("the template's variables must be an object.");
    variables = template_value(*options.variables).dict();
  }
  const auto define = [&](std::string_view name, Value value) {
    set_entry(variables, Text(name), std::move(value));
  };
  List turns;
  for (const Json& message : messages) {
    turns.push_back(message_value(message, fmt::format("messages[{}]", turns.size())));
  }
  define("messages", std::move(turns));
  if (has_tools) {
    describe_tools(*options.tools, second ? vocabulary.tool_template : source_, prompt.reply);
  }
  define("tools", has_tools ? template_value(*options.tools) : nullptr);
  define("documents", nullptr);
  define("add_generation_prompt", options.add_generation_prompt);
  if (options.thinking) define("enable_thinking", *options.thinking);
  define("bos_token", Text(vocabulary.bos ? vocabulary.spellings[*vocabulary.bos] : ""));
  define("eos_token", Text(vocabulary.eos ? vocabulary.spellings[*vocabulary.eos] : ""));

  const Text text = (second ? with_tools_ : plain_)->render(variables, options.now);
  screen_prompt_length(tokenizer_, text.view(), options.context);
  prompt.text = text.view();
  prompt.tokens = tokenizer_.encode(text.view(), text.origins(), true);
  prompt.reply.starts_thinking = opens_thinking(text);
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
