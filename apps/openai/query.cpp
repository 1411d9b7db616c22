#include "openai/query.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "engine/engine.hpp"
#include "openai/api_error.hpp"
#include "openai/constraints.hpp"
#include "openai/ignored_fields.hpp"
#include "openai/parameters.hpp"
#include "openai/query_limits.hpp"
#include "text/infill.hpp"
#include "text/messages.hpp"
#include "text/prompt_length.hpp"

namespace spillway {
namespace {

constexpr int64_t most_top_logprobs = 20;
constexpr size_t most_choices = 128;

const Json& required(Fields& fields, const std::string& name) {
  const Json& value = fields.any(name);
  if (value.is_null()) {
    throw ApiError(400, name + " is missing.", "missing_required_parameter", name);
  }
  return value;
}

const Json* offered_tools(Fields& fields) {
  const Json& tools = fields.any("tools");
  if (fields.any("tool_choice") == "none") return nullptr;
  if (!tools.is_null()) blaming("tools", [&] { check_tools(tools); });
  return &tools;
}

// The template's own variable beats the other ways to say it.
std::optional<bool> thinking_switch(Fields& fields, std::optional<bool> thinking) {
  if (const auto effort = fields.text("reasoning_effort")) {
    thinking = blaming("reasoning_effort", [&] { return thinks_at(*effort, "reasoning_effort"); });
  }
  if (const auto flag = fields.flag("enable_thinking")) thinking = flag;
  return fields.object("chat_template_kwargs").contains("enable_thinking") ? std::nullopt
                                                                           : thinking;
}

std::vector<Token> token_ids(Fields& fields, const Json& list, size_t vocabulary_size) {
  const auto is_id = [&](const Json& id) {
    return id.is_number_unsigned() && id.get<uint64_t>() < vocabulary_size;
  };
  if (!list.is_array() || !std::ranges::all_of(list, is_id)) {
    fields.reject("prompt",
                  fmt::format("a string, a list of token ids below {}, or a list of either",
                              vocabulary_size));
  }
  return list.get<std::vector<Token>>();
}

}  // namespace

std::optional<Endpoint> endpoint_at(std::string_view path) {
  if (path == "/v1/chat/completions") return Endpoint::chat;
  if (path == "/v1/completions") return Endpoint::completions;
  return std::nullopt;
}

bool thinks_at(std::string_view effort, std::string_view what) {
  for (const char* known : {"none", "minimal", "low", "medium", "high", "xhigh", "max"}) {
    if (effort == known) return effort != "none";
  }
  refuse("{} must be none, minimal, low, medium, high, xhigh or max, not {}.", what,
         excerpt(effort));
}

QueryReader::QueryReader(const Engine& engine, const Generator& generator, QueryDefaults defaults)
    : engine_(engine),
      generator_(generator),
      defaults_(std::move(defaults)),
      compiler_(std::make_shared<ConstraintCompiler>(engine.tokenizer())),
      ignored_(std::make_shared<IgnoredFieldLog>()) {
  defaults_.request.sampling.validate();
  try {
    template_.emplace(engine.tokenizer(), defaults_.chat_template);
  } catch (const Failure& failure) {
    // Completions need no template, so only the user's own is worth stopping for.
    if (!defaults_.chat_template.empty()) throw;
    why_no_template_ = failure.what();
  }
}

Query QueryReader::read(Endpoint endpoint, const Json& body, const UnknownParameter& report,
                        std::span<const char* const> rewritten) const {
  if (!body.is_object()) refuse("the request must be a JSON object, not {}.", excerpt(body));
  Fields fields(body);
  screen_unsupported(fields);
  for (const char* name : rewritten) fields.any(name);

  Query query{.endpoint = endpoint};
  query.samples = fields.integer("n", 1, most_choices).value_or(1);
  query.stream = fields.flag("stream").value_or(false);
  query.stream_usage =
      Fields(fields.object("stream_options")).flag("include_usage").value_or(false);
  query.stream_progress = fields.flag("return_progress").value_or(false) && query.stream;

  Request request = defaults_.request;
  read_generation(fields, engine_.tokenizer().size(), endpoint == Endpoint::chat ? 1 : 0, request);
  read_cache_scope(fields, request);
  const uint64_t seed = read_seed(fields, defaults_.seed);

  Prompts prompts = endpoint == Endpoint::chat ? read_chat(fields, query, request)
                                               : read_completion(fields, query, request);
  for (const UnknownField& field : fields.unknown()) {
    if (report) {
      report(field);
    } else {
      screen_unknown(field, member(body, field.name));
      ignored_->note(field.name);
    }
  }
  for (std::vector<Token>& prompt : prompts) {
    const uint64_t room = engine_.context() + 1 - prompt.size();
    query.longest_choice = std::max(query.longest_choice, std::min(request.most_tokens, room));
    request.prompt = std::move(prompt);
    for (size_t sample = 0; sample < query.samples; ++sample) {
      request.sampling.seed = seed + sample;
      query.choices.push_back(request);
    }
  }
  return query;
}

std::vector<Token> QueryReader::chat_tokens(Fields& fields) const {
  check_chat_size(fields, engine_.tokenizer(), engine_.context());
  ChatOptions options = chat_options(fields);
  options.add_generation_prompt = fields.flag("add_generation_prompt").value_or(true);
  return chat_template().apply(fields.any("messages"), options).tokens;
}

const ChatTemplate& QueryReader::chat_template() const {
  if (!template_) refuse("{}", why_no_template_);
  return *template_;
}

ChatOptions QueryReader::chat_options(Fields& fields) const {
  return {.tools = offered_tools(fields),
          .thinking = thinking_switch(fields, defaults_.thinking),
          .variables = &fields.object("chat_template_kwargs"),
          .effort = fields.text("reasoning_effort").value_or(defaults_.effort)};
}

QueryReader::Prompts QueryReader::read_chat(Fields& fields, Query& query, Request& request) const {
  const Json& messages = required(fields, "messages");
  check_chat_size(fields, engine_.tokenizer(), engine_.context());
  const auto top_count = fields.integer("top_logprobs", 0, most_top_logprobs).value_or(0);
  if (fields.flag("logprobs").value_or(false)) {
    request.logprobs = top_count;
  } else if (top_count > 0) {
    fields.reject("logprobs", "true when top_logprobs is set");
  }
  query.parallel_calls = fields.flag("parallel_tool_calls").value_or(true);

  const ChatTemplate& chat = chat_template();
  ChatOptions options = chat_options(fields);
  options.context = engine_.context();
  ChatPrompt prompt = blaming("messages", [&] {
    ChatPrompt applied = chat.apply(messages, options);
    check(applied.tokens);
    return applied;
  });
  if (prompt.reply.tools && !prompt.reply.dialect.has_calls()) {
    refuse_unsupported("tools", "This model writes calls in a format that cannot be read.");
  }
  check_copies(query, request, {&prompt.tokens, 1});
  request.constraint = read_constraint(fields, *compiler_, prompt);
  query.reply = std::move(prompt.reply);
  stop_in_content(request, query.reply);
  return {std::move(prompt.tokens)};
}

QueryReader::Prompts QueryReader::read_completion(Fields& fields, Query& query,
                                                  Request& request) const {
  const Json& given = required(fields, "prompt");
  request.logprobs = fields.any("logprobs") == false
                         ? std::nullopt
                         : fields.integer("logprobs", 0, most_top_logprobs);
  query.echo = fields.flag("echo").value_or(false);
  request.score_prompt = query.echo && request.logprobs;

  const Tokenizer& tokenizer = engine_.tokenizer();
  const std::string suffix = fields.text("suffix").value_or("");
  const std::optional<Infill> infill = suffix.empty() ? std::nullopt : Infill::of(tokenizer);
  if (!suffix.empty()) {
    if (!infill) refuse_unsupported("suffix", "This model has no fill-in-the-middle tokens.");
    if (query.echo) refuse_unsupported("echo", "Use either echo or suffix.");
    blaming("suffix", [&] { screen_prompt_length(tokenizer, suffix, engine_.context()); });
    request.end_tokens = infill->end_tokens();
  }
  Prompts prompts;
  const auto add = [&](const Json& prompt) {
    if (prompt.is_string()) {
      screen_prompt_length(tokenizer, prompt.get_ref<const std::string&>(), engine_.context());
      query.prompts.push_back(prompt);
      const std::string& text = query.prompts.back();
      prompts.push_back(infill
                            ? infill->prompt(text, suffix)
                            : tokenizer.encode(text, {.parse_special = defaults_.parse_special}));
    } else if (infill) {
      fields.reject("prompt", "text when there is a suffix");
    } else {
      prompts.push_back(token_ids(fields, prompt, tokenizer.size()));
    }
    check(prompts.back());
    if (!prompt.is_string()) query.prompts.push_back(tokenizer.decode(prompts.back()));
    check_copies(query, request, prompts);
  };
  blaming("prompt", [&] {
    if (!given.is_array() || given.empty() || given[0].is_number()) return add(given);
    if (const size_t choices = given.size() * query.samples; choices > most_choices) {
      refuse("the request asks for {} choices, but the limit is {}.", choices, most_choices);
    }
    std::ranges::for_each(given, add);
  });
  request.constraint = read_constraint(fields, *compiler_);
  return prompts;
}

void QueryReader::check(const std::vector<Token>& prompt) const {
  try {
    generator_.check({.prompt = prompt});
  } catch (const Failure& failure) {
    if (prompt.size() <= engine_.context()) throw;
    throw PromptTooLong(failure.what());
  }
}

}  // namespace spillway
