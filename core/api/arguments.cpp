#include "arguments.hpp"

#include <algorithm>
#include <cstring>

#include "base/units.hpp"
#include "text/require_utf8.hpp"

namespace spillway::api {

namespace {

constexpr uint64_t most_chat_bytes = 8 * MiB;
constexpr uint64_t most_source_bytes = 8 * MiB;
constexpr size_t most_messages = 65'536;
constexpr size_t most_struct_bytes = 4096;  // a larger size was never set

// `first_size` is where the struct ended in the first release. A later field must leave no padding
// after it, which a caller's compiler need not clear.
template <class Struct>
Struct read_growing(const Struct* given, size_t first_size, const char* name) {
  const size_t size = required(given, name).size;
  if (size < first_size || size > most_struct_bytes)
    refuse("{}.size is {}. Set it to sizeof({}).", name, size, name);
  const size_t known = std::min(size, sizeof(Struct));
  const auto newer = std::span(reinterpret_cast<const char*>(given), size).subspan(known);
  if (std::ranges::any_of(newer, [](char byte) { return byte != 0; })) {
    throw Failure(SPW_UNSUPPORTED, fmt::format("{} sets a field that needs a newer libspillway "
                                               "than {}.",
                                               name, spw_version()));
  }
  Struct copy{};
  std::memcpy(&copy, given, known);
  return copy;
}

std::string text_of(const char* text, const char* name) { return &required(text, name); }

}  // namespace

spw_engine_options current(const spw_engine_options* options) {
  return read_growing(options, offsetof(spw_engine_options, progress_context) + sizeof(void*),
                      "spw_engine_options");
}

spw_chat current(const spw_chat* chat) {
  return read_growing(chat, offsetof(spw_chat, message_count) + sizeof(size_t), "spw_chat");
}

spw_request current(const spw_request* request) {
  return read_growing(request, offsetof(spw_request, seed) + sizeof(uint64_t), "spw_request");
}

spw_constraint_options current(const spw_constraint_options* options) {
  return read_growing(options, offsetof(spw_constraint_options, chat) + sizeof(void*),
                      "spw_constraint_options");
}

Pipeline pipeline_from(const spw_engine_options& options) {
  std::vector<Override> overrides;
  for (const char* given : array_of(options.overrides, options.override_count, "overrides")) {
    const std::string assignment = text_of(given, "an override");
    const size_t equals = assignment.find('=');
    if (equals == 0 || equals == std::string::npos) {
      refuse("an override is KEY=VALUE, not \"{}\".", assignment);
    }
    overrides.push_back({assignment.substr(0, equals), assignment.substr(equals + 1)});
  }
  if (options.model != nullptr) overrides.push_back({"model", options.model, "model"});
  const std::string file = options.pipeline_file != nullptr ? options.pipeline_file : "";
  return read_pipeline(Setting{{file}, "pipeline_file", {}}.path(), overrides);
}

std::vector<ChatMessage> messages_from(const spw_chat& chat) {
  if (chat.message_count > most_messages) {
    refuse("there are {} messages, and the limit is {}.", chat.message_count, most_messages);
  }
  std::vector<ChatMessage> messages;
  uint64_t bytes = 0;
  const auto counted = [&](const char* text, const char* name) {
    bytes += strnlen(&required(text, name), most_chat_bytes + 1);
    if (bytes > most_chat_bytes) {
      refuse("the messages are longer than the limit of {}.", binary_size(most_chat_bytes));
    }
    require_utf8(text, name);
    return text;
  };
  for (const spw_message& message : array_of(chat.messages, chat.message_count, "messages")) {
    messages.push_back({counted(message.role, "a message's role"),
                        counted(message.content, "a message's content")});
  }
  return messages;
}

std::optional<bool> thinking_from(const spw_chat& chat) {
  if (chat.thinking == SPW_THINKING_DEFAULT) return std::nullopt;
  if (chat.thinking != SPW_THINKING_ON && chat.thinking != SPW_THINKING_OFF) {
    refuse("thinking must be one of SPW_THINKING_*, not {}.", chat.thinking);
  }
  return chat.thinking == SPW_THINKING_ON;
}

AnswerForm form_from(const spw_constraint_options& options) {
  using Kind = AnswerForm::Kind;
  if (options.kind == SPW_CONSTRAINT_JSON_OBJECT) {
    if (options.source != nullptr) refuse("source is set, so set kind too.");
    return {Kind::json_object};
  }
  if (options.kind < SPW_CONSTRAINT_JSON_SCHEMA || options.kind > SPW_CONSTRAINT_GBNF) {
    refuse("kind must be one of SPW_CONSTRAINT_*, not {}.", options.kind);
  }
  if (strnlen(&required(options.source, "source"), most_source_bytes + 1) > most_source_bytes) {
    refuse("source is longer than the limit of {}.", binary_size(most_source_bytes));
  }
  require_utf8(options.source, "source");
  return {options.kind == SPW_CONSTRAINT_JSON_SCHEMA ? Kind::json_schema
          : options.kind == SPW_CONSTRAINT_REGEX     ? Kind::regex
                                                     : Kind::gbnf,
          options.source};
}

Request request_from(const spw_request& given, const SamplingSettings& defaults) {
  const auto prompt = array_of(given.prompt, given.prompt_tokens, "prompt");
  Request request{
      .prompt = {prompt.begin(), prompt.end()},
      .most_tokens = given.max_tokens != 0 ? given.max_tokens : UINT64_MAX,
      .sampling = {.temperature = given.temperature,
                   .top_k = given.top_k,
                   .top_p = given.top_p != 0 ? given.top_p : 1,
                   .min_p = given.min_p,
                   .repeat_penalty = given.repeat_penalty != 0 ? given.repeat_penalty : 1,
                   .repeat_window = defaults.repeat_window,
                   .presence_penalty = given.presence_penalty,
                   .frequency_penalty = given.frequency_penalty,
                   .seed = given.seed == SPW_SEED_RANDOM ? random_seed() : given.seed},
      .ignore_turn_end = given.ignore_eos != 0};
  for (const char* stop : array_of(given.stops, given.stop_count, "stops")) {
    request.stops.push_back(text_of(stop, "a stop string"));
    require_utf8(request.stops.back(), "a stop string");
  }
  return request;
}

void write_sampling(const SamplingSettings& sampling, spw_request& request) {
  current(&request);  // refuses a size that was never set
  request.temperature = sampling.temperature;
  // Here a top_p of 0 keeps all, and for the sampler it keeps the likeliest.
  request.top_k = sampling.top_p == 0 ? 1 : sampling.top_k;
  request.top_p = sampling.top_p;
  request.min_p = sampling.min_p;
  request.repeat_penalty = sampling.repeat_penalty;
  request.presence_penalty = sampling.presence_penalty;
  request.frequency_penalty = sampling.frequency_penalty;
  request.seed = SPW_SEED_RANDOM;
}

}  // namespace spillway::api
