#include "server/token_routes.hpp"

#include <nlohmann/json.hpp>

#include "anthropic/messages_request.hpp"
#include "engine/engine.hpp"
#include "openai/api_error.hpp"
#include "openai/chat_body.hpp"
#include "openai/fields.hpp"
#include "text/utf8.hpp"

namespace spillway {
namespace {

constexpr uint64_t most_text_bytes = 1 * MiB;
constexpr size_t most_described_tokens = 65536;

// A control token goes by its spelling.
std::string_view token_text(const Tokenizer& tokenizer, Token token) {
  const std::string_view piece = tokenizer.piece(token);
  return piece.empty() ? std::string_view(tokenizer.vocabulary().spellings[token]) : piece;
}

std::vector<Token> tokens_of_text(const ServedModel& model, Fields& fields) {
  // Each server's name for the text comes with its own default.
  const bool as_prompt = fields.any("content").is_null();
  const char* name = as_prompt ? "prompt" : "content";
  const std::optional<std::string> text = fields.text(name);
  if (!text || text->size() > most_text_bytes) {
    fields.reject(name, fmt::format("a string of up to {}", binary_size(most_text_bytes)));
  }
  const bool add_bos =
      fields.flag("add_special_tokens").value_or(fields.flag("add_special").value_or(as_prompt));
  return model.engine.tokenizer().encode(
      *text, {add_bos, fields.flag("parse_special").value_or(model.defaults.parse_special)});
}

// A part of a character is a list of its bytes.
Json piece_of(std::string_view text) {
  if (valid_utf8_bytes(text) == text.size()) return text;
  return std::vector<uint8_t>(text.begin(), text.end());
}

}  // namespace

Json tokenize(const ServedModel& model, const Json& body) {
  require_object(body);
  Fields fields(body);
  const Tokenizer& tokenizer = model.engine.tokenizer();
  const std::vector<Token> tokens = fields.any("messages").is_null()
                                        ? tokens_of_text(model, fields)
                                        : model.reader.chat_tokens(fields);
  const bool with_pieces = fields.flag("with_pieces").value_or(false);
  const bool with_spellings = fields.flag("return_token_strs").value_or(false);
  if ((with_pieces || with_spellings) && tokens.size() > most_described_tokens) {
    refuse("the text has {} tokens, and at most {} are given with their pieces.", tokens.size(),
           most_described_tokens);
  }
  Json listed = Json::array();
  Json spellings = Json::array();
  for (const Token token : tokens) {
    listed.push_back(with_pieces
                         ? Json{{"id", token}, {"piece", piece_of(token_text(tokenizer, token))}}
                         : Json(token));
    if (with_spellings) spellings.push_back(tokenizer.vocabulary().spellings[token]);
  }
  Json reply{{"count", tokens.size()}, {"max_model_len", model.engine.context()}};
  reply["tokens"] = std::move(listed);
  if (with_spellings) reply["token_strs"] = std::move(spellings);
  return reply;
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
  return {{"input_tokens", model.reader.chat_tokens(fields).size()}};
}

}  // namespace spillway
