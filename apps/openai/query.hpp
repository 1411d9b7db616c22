// The body of an OpenAI request, turned into the generator's requests.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/units.hpp"
#include "engine/generator.hpp"
#include "text/chat_template.hpp"

namespace spillway {

class ConstraintCompiler;
class Fields;
class IgnoredFieldLog;
struct UnknownField;

inline constexpr uint64_t most_query_bytes = 8 * MiB;

enum class Endpoint { chat, completions };

// "/v1/chat/completions" or "/v1/completions".
std::optional<Endpoint> endpoint_at(std::string_view path);

// Whether an effort of reasoning asks for any. Refuses one that is unknown, calling it `what`.
bool thinks_at(std::string_view effort, std::string_view what);

struct Query {
  Endpoint endpoint = Endpoint::chat;
  std::vector<Request> choices;  // `samples` of the first prompt, then of the next
  size_t samples = 1;
  uint64_t longest_choice = 0;  // in tokens, as far as max_tokens and the context allow
  bool stream = false;
  bool stream_usage = false;
  bool stream_progress = false;  // through the first prompt

  // Chat only.
  ReplyFormat reply;
  bool parallel_calls = true;

  // Completions only.
  std::vector<std::string> prompts;
  bool echo = false;  // with logprobs, the requests have score_prompt
};

// What the command line sets for all queries.
struct QueryDefaults {
  Request request;               // without a prompt
  std::optional<uint64_t> seed;  // unset draws one for each query
  std::optional<bool> thinking;
  std::string effort;         // of reasoning; empty leaves it to the template
  std::string chat_template;  // replaces the model's
  bool parse_special = true;  // in the prompts of completions
};

// Any thread may read queries.
class QueryReader {
 public:
  using UnknownParameter = std::function<void(const UnknownField&)>;

  QueryReader(const Engine& engine, const Generator& generator, QueryDefaults defaults);

  // Refuses all that the generator would, and compiles the query's constraint. An unknown field is
  // ignored and logged once, but a near miss of a parameter is refused. With a function to report
  // to, both go there instead. `rewritten` are the parameters of the API that the body came from.
  Query read(Endpoint endpoint, const Json& body, const UnknownParameter& report = {},
             std::span<const char* const> rewritten = {}) const;
  // The prompt of a chat's body, even if it is longer than the context.
  std::vector<Token> chat_tokens(Fields& fields) const;

 private:
  using Prompts = std::vector<std::vector<Token>>;

  const ChatTemplate& chat_template() const;
  ChatOptions chat_options(Fields& fields) const;
  Prompts read_chat(Fields& fields, Query& query, Request& request) const;
  Prompts read_completion(Fields& fields, Query& query, Request& request) const;
  void check(const std::vector<Token>& prompt) const;

  const Engine& engine_;
  const Generator& generator_;
  QueryDefaults defaults_;
  std::optional<ChatTemplate> template_;
  std::string why_no_template_;
  std::shared_ptr<const ConstraintCompiler> compiler_;
  std::shared_ptr<IgnoredFieldLog> ignored_;
};

}  // namespace spillway
