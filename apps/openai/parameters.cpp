#include "openai/parameters.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>

#include "openai/api_error.hpp"

namespace spillway {
namespace {

constexpr size_t most_stops = 64;
constexpr size_t most_stop_bytes = 1024;
constexpr size_t most_salt_bytes = 1024;

// Bookkeeping, hints about speed, and the settings of what is refused below.
constexpr const char* without_effect[] = {"model",
                                          "user",
                                          "metadata",
                                          "store",
                                          "service_tier",
                                          "safety_identifier",
                                          "prediction",
                                          "prompt_cache_key",
                                          "prompt_cache_options",
                                          "prompt_cache_retention",
                                          "keep_alive",
                                          "mirostat_tau",
                                          "mirostat_eta"};

// Front ends send many of these unasked, with the value that switches them off.
constexpr std::pair<const char*, const char*> neutral_values[] = {
    {"modalities", R"(["text"])"},
    {"verbosity", R"("medium")"},
    {"audio", "null"},
    {"moderation", "null"},
    {"web_search_options", "null"},
    {"functions", "[]"},
    {"function_call", R"("none")"},
    {"best_of", "1"},
    {"min_tokens", "0"},
    {"typical_p", "1"},
    {"tfs_z", "1"},
    {"top_a", "0"},
    {"mirostat", "0"},
    // Those of vLLM, llama.cpp and OpenAI's other endpoints.
    {"guided_json", "null"},
    {"guided_regex", "null"},
    {"guided_choice", "null"},
    {"guided_grammar", "null"},
    {"structured_outputs", "null"},
    {"use_beam_search", "false"},
    {"stop_token_ids", "[]"},
    {"allowed_token_ids", "null"},
    {"bad_words", "[]"},
    {"truncate_prompt_tokens", "null"},
    {"prompt_logprobs", "null"},
    {"continue_final_message", "false"},
    {"add_generation_prompt", "true"},
    {"include_stop_str_in_output", "false"},
    {"n_predict", "-1"},
    {"n_probs", "0"},
    {"max_output_tokens", "null"},
    {"dry_multiplier", "0"},
    {"xtc_probability", "0"},
    {"dynatemp_range", "0"},
    {"top_n_sigma", "-1"}};

// What one endpoint reads, and the other cannot leave out without a change in the answer.
constexpr std::string_view of_one_endpoint[] = {"messages",        "tools",
                                                "top_logprobs",    "reasoning_effort",
                                                "enable_thinking", "chat_template_kwargs",
                                                "prompt",          "echo",
                                                "suffix"};

std::vector<std::string> stop_strings(Fields& fields, const Json& given) {
  std::vector<std::string> stops;
  for (const Json& stop : given) {  // a string iterates as itself
    if (given.is_object() || !stop.is_string() || stops.size() == most_stops ||
        stop.get_ref<const std::string&>().size() > most_stop_bytes) {
      fields.reject("stop",
                    fmt::format("up to {} strings of up to {} bytes", most_stops, most_stop_bytes));
    }
    stops.push_back(stop);
  }
  return stops;
}

std::map<Token, float> logit_biases(Fields& fields, size_t vocabulary_size) {
  const Json& given = fields.any("logit_bias");
  std::map<Token, float> biases;
  for (auto entry = given.begin(); entry != given.end(); ++entry) {
    const std::string key = given.is_object() ? entry.key() : "";
    size_t token = SIZE_MAX;
    const char* end = key.data() + key.size();
    const double bias = number_in(*entry).value_or(HUGE_VAL);
    if (std::from_chars(key.data(), end, token).ptr != end || token >= vocabulary_size ||
        std::abs(bias) > 100) {
      fields.reject("logit_bias",
                    fmt::format("an object from token ids below {} to numbers from -100 to 100",
                                vocabulary_size));
    }
    biases[static_cast<Token>(token)] = static_cast<float>(bias);
  }
  return biases;
}

}  // namespace

void read_generation(Fields& fields, size_t vocabulary_size, int64_t fewest_tokens,
                     Request& request) {
  // Where two names mean the same, the later one here wins. Some clients write "no limit" as -1.
  for (const char* name : {"max_tokens", "max_completion_tokens"}) {
    if (fields.any(name) == -1) {
      request.most_tokens = UINT64_MAX;
    } else {
      request.most_tokens =
          fields.integer(name, fewest_tokens, INT32_MAX).value_or(request.most_tokens);
    }
  }
  if (const Json& stop = fields.any("stop"); !stop.is_null()) {
    request.stops = stop_strings(fields, stop);
  }
  request.ignore_turn_end = fields.flag("ignore_eos").value_or(request.ignore_turn_end);

  SamplingSettings& sampling = request.sampling;
  const auto read_real = [&](const char* name, float& setting) {
    setting = fields.real(name).value_or(setting);
    blaming(name, [&] { sampling.validate(); });
  };
  read_real("temperature", sampling.temperature);
  read_real("top_p", sampling.top_p);
  read_real("min_p", sampling.min_p);
  read_real("repetition_penalty", sampling.repeat_penalty);
  read_real("repeat_penalty", sampling.repeat_penalty);
  read_real("presence_penalty", sampling.presence_penalty);
  read_real("frequency_penalty", sampling.frequency_penalty);
  sampling.top_k =
      std::max<int64_t>(0, fields.integer("top_k", -1, INT32_MAX).value_or(sampling.top_k));
  sampling.repeat_window =
      fields.integer("repeat_last_n", -1, INT32_MAX).value_or(sampling.repeat_window);
  sampling.logit_bias = logit_biases(fields, vocabulary_size);
}

uint64_t read_seed(Fields& fields, std::optional<uint64_t> usual) {
  const std::optional<int64_t> given = fields.integer("seed", INT64_MIN, INT64_MAX);
  if (given == -1) return random_seed();
  return given ? static_cast<uint64_t>(*given) : usual.value_or(random_seed());
}

void read_cache_scope(Fields& fields, Request& request) {
  if (std::optional<std::string> salt = fields.text("cache_salt")) {
    if (salt->size() > most_salt_bytes) {
      fields.reject("cache_salt", fmt::format("a string of up to {} bytes", most_salt_bytes));
    }
    request.cache_scope = std::move(salt);
  }
  if (!fields.flag("cache_prompt").value_or(true)) request.cache_scope = std::nullopt;
}

void screen_unsupported(Fields& fields) {
  for (const char* name : without_effect) fields.pass_over(name);
  for (const auto& [name, neutral] : neutral_values) {
    const Json& value = fields.any(name);
    if (value.is_null() || value == parse_json(neutral, name)) continue;
    const std::string_view word = name;
    if (word.starts_with("guided_") || word == "structured_outputs") {
      refuse_unsupported(name, "Give json_schema, regex or grammar.");
    }
    refuse_unsupported(name, fmt::format("Leave it out, or set it to {}.", neutral));
  }
}

void screen_unknown(const UnknownField& field, const Json& value) {
  if (field.near_miss) throw ApiError(400, field.description(), "unknown_parameter", field.name);
  const bool neutral = value.empty() || value == false || value == Json("");
  if (!neutral && std::ranges::count(of_one_endpoint, field.name) != 0) {
    refuse_unsupported(field.name, "It is a parameter of the other endpoint.");
  }
}

void refuse_unsupported(const std::string& parameter, std::string_view advice) {
  throw ApiError(400,
                 fmt::format("{} asks for something that is not supported. {}", parameter, advice),
                 "unsupported_parameter", parameter);
}

}  // namespace spillway
