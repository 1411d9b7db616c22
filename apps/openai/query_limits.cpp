#include "openai/query_limits.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "openai/api_error.hpp"
#include "text/messages.hpp"
#include "text/prompt_length.hpp"

namespace spillway {
namespace {

// A token has about four. The rest is room for old reasoning, which templates leave out.
constexpr uint64_t most_chat_bytes_per_token = 32;
constexpr uint64_t chat_bytes_always_allowed = 1 * MiB;
constexpr uint64_t most_copied_bytes = 16 * MiB;
constexpr uint64_t bytes_per_bias = 48;  // a node of a map
constexpr uint64_t most_logprobs = 200'000;

struct Texts {
  uint64_t bytes = 0;
  std::string_view longest;

  void add(const Json& value) {
    if (value.is_string()) add_text(value.get_ref<const std::string&>());
    if (is_verbatim(value)) bytes += value.get_binary().size();
    if (!value.is_structured()) return;
    for (auto entry = value.begin(); entry != value.end(); ++entry) {
      if (value.is_object()) add_text(entry.key());
      add(*entry);
    }
  }
  void add_text(std::string_view text) {
    bytes += text.size();
    if (text.size() > longest.size()) longest = text;
  }
};

// Screens the longest text that is sure to reach the prompt, as an answer's thought is not.
void screen_shown_texts(const Json& messages, const Tokenizer& tokenizer, uint64_t context) {
  Texts shown;
  for (const Json& message : messages) {
    if (!has_role(message, "assistant")) shown.add(member(message, "content"));
    shown.add(member(message, "tool_calls"));
  }
  if (shown.longest.size() > chat_bytes_always_allowed) {
    screen_prompt_length(tokenizer, shown.longest, context);
  }
}

}  // namespace

void check_chat_size(Fields& fields, const Tokenizer& tokenizer, uint64_t context) {
  blaming("messages", [&] { screen_shown_texts(fields.any("messages"), tokenizer, context); });
  const uint64_t most_bytes =
      std::max(chat_bytes_always_allowed, most_chat_bytes_per_token * context);
  size_t values = 0;
  Texts texts;
  for (const char* name : {"messages", "tools", "chat_template_kwargs"}) {
    values += count_values(fields.any(name));
    if (values > max_chat_values) {
      throw ApiError(400,
                     fmt::format("with {}, the chat has more than the limit of {} JSON values.",
                                 name, max_chat_values),
                     "invalid_value", name);
    }
    texts.add(fields.any(name));
    if (texts.bytes > most_bytes) {
      throw ApiError(400,
                     fmt::format("with {}, the chat has {} bytes of text, and the limit for a "
                                 "context of {} tokens is {}. Shorten it, or raise the context.",
                                 name, texts.bytes, context, most_bytes),
                     "context_length_exceeded", name);
    }
  }
}

void check_copies(const Query& query, const Request& request,
                  std::span<const std::vector<Token>> prompts) {
  uint64_t settings = request.sampling.logit_bias.size() * bytes_per_bias;
  for (const std::string& stop : request.stops) settings += stop.size();
  uint64_t bytes = 0;
  for (size_t index = 0; index < prompts.size(); ++index) {
    const uint64_t echoed = query.echo ? query.prompts[index].size() : 0;
    bytes += query.samples * (settings + prompts[index].size() * sizeof(Token) + echoed);
  }
  if (bytes <= most_copied_bytes || query.samples * prompts.size() == 1) return;
  throw ApiError(400,
                 fmt::format("the {} choices need {} bytes for their prompts, stop strings and "
                             "biases, but the limit is {}. Lower n, or send fewer prompts.",
                             query.samples * prompts.size(), bytes, most_copied_bytes),
                 "invalid_value", "n");
}

void check_logprobs(const Query& query) {
  const std::optional<size_t> top = query.choices.front().logprobs;
  if (query.stream || !top || query.choices.size() == 1) return;
  const uint64_t most_tokens = most_logprobs / (query.choices.size() * (*top + 1));
  uint64_t scored = 0;
  for (const Request& choice : query.choices) {
    if (choice.score_prompt) scored = std::max<uint64_t>(scored, choice.prompt.size());
  }
  if (scored > most_tokens) {
    throw ApiError(400,
                   fmt::format("{} prompts of up to {} tokens, with {} logprobs for each, are past "
                               "the limit of {} logprobs in one answer. Send fewer at once.",
                               query.choices.size(), scored, *top + 1, most_logprobs),
                   "invalid_value", "prompt");
  }
  if (scored + query.longest_choice <= most_tokens) return;
  throw ApiError(400,
                 fmt::format("{} choices of up to {} tokens, with {} logprobs for each, are past "
                             "the limit of {} logprobs in one answer. Set max_tokens to {} or "
                             "less, ask for fewer choices, or stream the answer.",
                             query.choices.size(), query.longest_choice, *top + 1, most_logprobs,
                             most_tokens - scored),
                 "invalid_value", "max_tokens");
}

}  // namespace spillway
