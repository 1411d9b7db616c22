// config.json. The defaults are those of transformers' configuration classes.
#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "model/hyperparameters.hpp"
#include "model/safetensors/parts.hpp"

namespace spillway {

namespace {

struct ModelType {
  std::string_view name;  // model_type
  std::string_view architecture;
  int64_t context;
  int64_t head_size = 0;  // or hidden / heads
  double epsilon = 1e-6;
  double rotary_base = 1e4;
  int64_t kv_heads = 0;  // or one for each head
  int64_t experts = 0;
  int64_t chosen = 0;
};

constexpr std::array model_types = {
    ModelType{"llama", "llama", 2048},
    ModelType{"mistral", "llama", 131072},
    ModelType{"qwen2", "qwen2", 32768},
    ModelType{"qwen3", "qwen3", 32768, 128},
    ModelType{"mixtral", "llama", 131072, 0, 1e-5, 1e6, 8, 8, 2},
    ModelType{"qwen3_moe", "qwen3moe", 32768, 0, 1e-6, 1e4, 4, 128, 8},
    ModelType{"granitemoe", "granitemoe", 2048, 0, 1e-6, 1e4, 0, 8, 2},
};

const ModelType& model_type_of(const JsonValue& config) {
  std::string supported;
  for (const ModelType& type : model_types) {
    if (type.name == config["model_type"].get<std::string_view>()) return type;
    supported += fmt::format("{}{}", supported.empty() ? "" : ", ", type.name);
  }
  config["model_type"].unsupported(
      fmt::format("Safetensors are read for {}; for another model, use a GGUF file.", supported));
}

// Dense Qwen's is in the layers that layer_types marks, or else in the last ones. Others' is in
// all.
void translate_window(const JsonValue& config, const ModelType& type, const auto& set) {
  const bool switched = type.name != "mistral" && type.name != "mixtral";
  if (switched && !config["use_sliding_window"].get_or(false)) return;
  const bool everywhere = !switched || type.name == "qwen3_moe";
  const JsonValue stated = config["sliding_window"];
  const int64_t window =
      stated.is_missing() && type.name != "mixtral" ? 4096 : stated.get_or<int64_t>(0);
  if (window == 0) return;
  set("attention.sliding_window", window);

  Metadata::Integers windowed;
  if (const JsonValue kinds = config["layer_types"]) {
    for (const JsonValue& kind : kinds.items()) {
      windowed.push_back(kind.text_or() == "sliding_attention" ? 1 : 0);
    }
  } else {
    const int64_t first = everywhere ? 0 : config["max_window_layers"].get_or<int64_t>(28);
    const auto layers = std::min<int64_t>(config["num_hidden_layers"].get<int64_t>(), most_layers);
    for (int64_t i = 0; i < layers; ++i) windowed.push_back(i >= first ? 1 : 0);
  }
  set("attention.sliding_window_pattern", std::move(windowed));
}

void translate_yarn(const JsonValue& rope, const auto& set) {
  if (rope["mscale_all_dim"]) rope["mscale_all_dim"].unsupported("Use another model.");
  if (const JsonValue gain = rope["attention_factor"]) {
    if (gain.get<double>() < 1) gain.unsupported("It must be at least 1.");
    set("rope.scaling.yarn_attn_factor", gain.get<double>());
  }
  set("rope.scaling.original_context_length",
      rope["original_max_position_embeddings"].get_or<int64_t>(0));
  set("rope.scaling.yarn_beta_fast", rope["beta_fast"].get_or(0.0));
  set("rope.scaling.yarn_beta_slow", rope["beta_slow"].get_or(0.0));
  set("rope.scaling.yarn_truncate", rope["truncate"].get_or(true));
}

// transformers 5 has rope_parameters, where 4 has rope_scaling and keys at the top level.
void translate_rotary_keys(const JsonValue& config, const ModelType& type, const auto& set) {
  const JsonValue rope = config[config["rope_scaling"] ? "rope_scaling" : "rope_parameters"];
  const auto either = [&](std::string_view key) { return rope[key] ? rope[key] : config[key]; };
  set("rope.freq_base", either("rope_theta").get_or(type.rotary_base));
  if (const JsonValue part = either("partial_rotary_factor"); part.get_or(1.0) != 1) {
    part.unsupported("Use another model.");
  }

  const JsonValue kind = rope[rope["rope_type"] ? "rope_type" : "type"];
  const std::string name(kind.text_or("default"));
  if (name == "default") return;
  if (name != "linear" && name != "llama3" && name != "yarn") {
    kind.unsupported("Supported: linear, llama3, yarn.");
  }
  set("rope.scaling.type", name);
  set("rope.scaling.factor", rope["factor"].get<double>());
  if (name == "yarn") translate_yarn(rope, set);
  if (name == "llama3") {
    set("rope.scaling.original_context_length",
        rope["original_max_position_embeddings"].get<int64_t>());
    set("rope.scaling.low_freq_factor", rope["low_freq_factor"].get<double>());
    set("rope.scaling.high_freq_factor", rope["high_freq_factor"].get<double>());
  }
}

// A 1 for each layer of a Qwen3 mixture that has no experts. GGUF has no key for it.
Metadata::Integers dense_layers_of(const JsonValue& config) {
  const int64_t step = config["decoder_sparse_step"].get_or<int64_t>(1);
  if (step < 1) config["decoder_sparse_step"].reject("at least 1");
  Metadata::Integers dense;
  const auto layers = std::min<int64_t>(config["num_hidden_layers"].get<int64_t>(), most_layers);
  for (int64_t i = 0; i < layers; ++i) dense.push_back((i + 1) % step != 0 ? 1 : 0);
  for (const JsonValue& named : config["mlp_only_layers"].items()) {
    if (const uint64_t layer = named.count(most_layers); layer < dense.size()) dense[layer] = 1;
  }
  return dense;
}

void translate_mixture(const JsonValue& config, const ModelType& type, const auto& set) {
  const JsonValue count = config[config["num_experts"] ? "num_experts" : "num_local_experts"];
  set("expert_count", count.get_or(type.experts));
  set("expert_used_count", config["num_experts_per_tok"].get_or(type.chosen));
  if (type.name == "qwen3_moe") {
    set("expert_feed_forward_length", config["moe_intermediate_size"].get_or<int64_t>(768));
    set("expert_weights_norm", config["norm_topk_prob"].get_or(false));
    set("dense_layers", dense_layers_of(config));
  }
  if (type.name != "granitemoe") return;
  for (const auto& [theirs, ours] : {std::pair{"embedding_multiplier", "embedding_scale"},
                                     std::pair{"attention_multiplier", "attention.scale"},
                                     std::pair{"residual_multiplier", "residual_scale"},
                                     std::pair{"logits_scaling", "logit_scale"}}) {
    // In GGUF a 0 means unset.
    if (config[theirs].get_or(1.0) <= 0) config[theirs].reject("a positive number");
    set(ours, config[theirs].get_or(1.0));
  }
}

}  // namespace

void translate_config(const JsonValue& config, Metadata& metadata) {
  const ModelType& type = model_type_of(config);
  if (const JsonValue quantization = config["quantization_config"]) {
    (quantization["quant_method"] ? quantization["quant_method"] : quantization)
        .unsupported("Use the model's unquantised safetensors, or a GGUF file.");
  }
  if (const auto name = config["hidden_act"].text_or("silu"); name != "silu" && name != "swish") {
    config["hidden_act"].unsupported("Supported: silu.");
  }

  const auto set = [&](std::string_view key, Metadata::Value value) {
    metadata.set(fmt::format("{}.{}", type.architecture, key), std::move(value));
  };
  metadata.set("general.architecture", std::string(type.architecture));
  set("block_count", config["num_hidden_layers"].get<int64_t>());
  set("context_length", config["max_position_embeddings"].get_or(type.context));
  set("embedding_length", config["hidden_size"].get<int64_t>());
  set("feed_forward_length", config["intermediate_size"].get<int64_t>());
  set("vocab_size", config["vocab_size"].get<int64_t>());
  const auto heads = config["num_attention_heads"].get<int64_t>();
  set("attention.head_count", heads);
  const JsonValue kv_heads = config["num_key_value_heads"];
  set("attention.head_count_kv",
      kv_heads.get_or(kv_heads.is_missing() && type.kv_heads != 0 ? type.kv_heads : heads));
  set("attention.layer_norm_rms_epsilon", config["rms_norm_eps"].get_or(type.epsilon));
  if (const int64_t head_size = config["head_dim"].get_or(type.head_size); head_size != 0) {
    set("attention.key_length", head_size);
    set("attention.value_length", head_size);
  }
  translate_window(config, type, set);
  translate_rotary_keys(config, type, set);
  if (type.experts != 0) translate_mixture(config, type, set);
}

}  // namespace spillway
