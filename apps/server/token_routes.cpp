#include "server/token_routes.hpp"

#include <nlohmann/json.hpp>

#include "anthropic/messages_request.hpp"
#include "engine/engine.hpp"
#include "openai/api_error.hpp"
#include "openai/chat_body.hpp"
#include "openai/fields.hpp"
#include "openai/query_limits.hpp"

namespace spillway {
namespace {

constexpr uint64_t most_text_bytes = 1 * MiB;

// A control token goes by its spelling.
std::string_view token_text(const Tokenizer& tokenizer, Token token) {
  const std::string_view piece = tokenizer.piece(token);
  return piece.empty() ? std::string_view(tokenizer.vocabulary().spellings[token]) : piece;
}

}  // namespace

Json tokenize(const ServedModel& model, const Json& body) {
  require_object(body);
  Fields fields(body);
  // Each server's name for the text comes with its own default.
  const bool as_prompt = fields.any("content").is_null();
  const char* name = as_prompt ? "prompt" : "content";
  const std::optional<std::string> text = fields.text(name);
  if (!text || text->size() > most_text_bytes) {
    fields.reject(name, fmt::format("a string of up to {}", binary_size(most_text_bytes)));
  }
  const bool add_bos =
      fields.flag("add_special_tokens").value_or(fields.flag("add_special").value_or(as_prompt));
  const std::vector<Token> tokens = model.engine.tokenizer().encode(
      *text, {add_bos, fields.flag("parse_special").value_or(model.defaults.parse_special)});
  return {{"count", tokens.size()}, {"max_model_len", model.engine.context()}, {"tokens", tokens}};
}

Json detokenize(const ServedModel& model, const Json& body) {
  require_object(body);
  Fields fields(body);
  const Tokenizer& tokenizer = model.engine.tokenizer();
  const Json& ids = fields.any("tokens");
  const std::string expected = fmt::format("a list of token ids below {}", tokenizer.size());
  if (!ids.is_array()) fields.reject("tokens", expected);
  std::string text;
  for (const Json& id : ids) {
    if (!id.is_number_unsigned() || id.get<uint64_t>() >= tokenizer.size()) {
      fields.reject("tokens", expected);
    }
    text += token_text(tokenizer, id.get<Token>());
    if (text.size() > most_text_bytes) {
      refuse("the tokens make more text than the limit of {}.", binary_size(most_text_bytes));
    }
  }
  return {{"content", text}, {"prompt", text}};
}

Json describe_tokenizer(const ServedModel& model) {
  const Vocabulary& vocabulary = model.engine.tokenizer().vocabulary();
  const auto spelled = [&](std::optional<Token> token) {
    return token ? Json(vocabulary.spellings[*token]) : Json();
  };
  return {{"bos_token", spelled(vocabulary.bos)}, {"eos_token", spelled(vocabulary.eos)}};
}

Json count_message_tokens(const ServedModel& model, const Json& body) {
  const Json chat = chat_body_of_messages(body, model.defaults.thinking.value_or(false));
  Fields fields(chat);
  const Tokenizer& tokenizer = model.engine.tokenizer();
  check_chat_size(fields, tokenizer, model.engine.context());
  const ChatOptions options{
      .tools = fields.any("tool_choice") == "none" ? nullptr : &fields.any("tools"),
      .thinking = fields.flag("enable_thinking"),
      .variables = &fields.object("chat_template_kwargs"),
      .effort = fields.text("reasoning_effort").value_or(model.defaults.effort)};
  const ChatTemplate chat_template(tokenizer, model.defaults.chat_template);
  return {{"input_tokens", chat_template.apply(fields.any("messages"), options).tokens.size()}};
}

}  // namespace spillway
