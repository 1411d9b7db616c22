#include "server/apis.hpp"

#include <nlohmann/json.hpp>

#include "anthropic/message_writer.hpp"
#include "anthropic/messages_request.hpp"
#include "engine/engine.hpp"
#include "openai/answer.hpp"
#include "responses/response_writer.hpp"

namespace spillway {
namespace {

constexpr std::string_view messages_path = "/v1/messages";

// By its text, since cached state outlasts the order of the keys. No salt reaches into another
// key's scope, since a key holds no space.
void confine_to_key(std::vector<Request>& choices, std::string_view secret) {
  for (Request& choice : choices) {
    if (choice.cache_scope) choice.cache_scope = fmt::format("{} {}", secret, *choice.cache_scope);
  }
}

}  // namespace

std::optional<Api> api_at(std::string_view path) {
  if (path == messages_path) return Api::messages;
  if (path == "/v1/responses") return Api::responses;
  const std::optional<Endpoint> endpoint = endpoint_at(path);
  if (!endpoint) return std::nullopt;
  return endpoint == Endpoint::chat ? Api::chat : Api::completions;
}

Exchange read_exchange(Api api, Json body, const ServedModel& model, ResponseStore& store,
                       size_t key, std::string_view secret) {
  ResponsePlan plan;
  std::span<const char* const> rewritten;
  if (api == Api::responses) {
    body = chat_body_of_responses(body, store, key, plan);
    rewritten = responses_parameters;
  } else if (api == Api::messages) {
    body = chat_body_of_messages(body, model.defaults.thinking.value_or(false));
    rewritten = messages_parameters;
  }
  Query query = model.reader.read(api == Api::completions ? Endpoint::completions : Endpoint::chat,
                                  body, {}, rewritten);
  confine_to_key(query.choices, secret);

  const std::string& name = model.engine.name();
  std::unique_ptr<AnswerWriter> answer;
  if (api == Api::responses) {
    answer = std::make_unique<ResponseWriter>(query, name, std::move(plan), store, key);
  } else if (api == Api::messages) {
    answer = std::make_unique<MessageWriter>(query, name, member(body, "enable_thinking") == true);
  } else {
    answer = std::make_unique<Answer>(query, model.engine.tokenizer(), name);
  }
  return {std::move(query), std::move(answer)};
}

std::string error_text(std::string_view path, const ApiError& error) {
  return path.starts_with(messages_path) ? json_text(anthropic_error(error)) : error.body_text();
}

}  // namespace spillway
