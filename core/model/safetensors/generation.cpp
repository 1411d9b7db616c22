// generation_config.json. With do_sample, the defaults are those of transformers' GenerationConfig.
#include <algorithm>

#include "model/safetensors/parts.hpp"

namespace spillway {

namespace {

void translate_sampling(const JsonValue& generation, Metadata& metadata) {
  const auto set = [&](const std::string& key, Metadata::Value value) {
    metadata.set("general.sampling." + key, std::move(value));
  };
  // transformers writes such a file for every model, so its silence is no wish to be greedy.
  const bool samples = generation["do_sample"].get_or(false);
  if (!generation["do_sample"].get_or(true)) {
    set("temp", 0.0);  // the others are still kept, for a user who sets a temperature
  } else if (const JsonValue temperature = generation["temperature"]; temperature || samples) {
    set("temp", temperature.get_or(1.0));
  }
  // vLLM's "all" is -1, and transformers' is 0.
  if (const JsonValue top_k = generation["top_k"]; top_k || samples) {
    set("top_k", std::max<int64_t>(top_k.get_or<int64_t>(50), 0));
  }
  if (const JsonValue top_p = generation["top_p"]; top_p || samples) {
    set("top_p", top_p.get_or(1.0));
  }
  if (const JsonValue min_p = generation["min_p"]) set("min_p", min_p.get<double>());
  if (const JsonValue penalty = generation["repetition_penalty"]) {
    set("penalty_repeat", penalty.get<double>());
    set("penalty_last_n", int64_t{-1});  // the whole history
  }
  // llama.cpp's own names, which its converter passes on.
  if (const JsonValue penalty = generation["penalty_repeat"]) {
    set("penalty_repeat", penalty.get<double>());
  }
  if (const JsonValue window = generation["penalty_last_n"]) {
    set("penalty_last_n", window.get<int64_t>());
  }
}

}  // namespace

void translate_generation(const JsonValue& generation, Metadata& metadata) {
  if (!generation) return;
  translate_sampling(generation, metadata);
  Metadata::Integers suppressed;
  for (const JsonValue& id : generation["suppress_tokens"].items()) {
    suppressed.push_back(id.get<int64_t>());
  }
  if (!suppressed.empty()) metadata.set("tokenizer.ggml.suppress_tokens", std::move(suppressed));
}

}  // namespace spillway
