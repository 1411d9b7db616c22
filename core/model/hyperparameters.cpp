#include "model/hyperparameters.hpp"

#include <array>
#include <cmath>

#include "model/file_checks.hpp"

namespace spillway {

namespace {

struct UnsupportedKey {
  std::string_view key;
  std::string_view feature;
  double neutral = 0;            // besides 0, which means unset
  std::string_view except_in{};  // an architecture
};

constexpr std::array<UnsupportedKey, 11> unsupported_keys = {{
    {"attention.temperature_scale", "queries that grow with their position", 0, "mistral3"},
    {"attention.max_alibi_bias", "ALiBi"},
    {"attention.clamp_kqv", "clamped attention"},
    {"attn_logit_softcapping", "capped attention scores"},
    {"logit_scale", "scaled logits", 1, "granitemoe"},
    {"embedding_scale", "scaled embeddings", 1, "granitemoe"},
    {"residual_scale", "a scaled residual", 1, "granitemoe"},
    {"rope.scale", "an early kind of rotary scaling", 1},
    {"rope.scaling.attn_factor", "scaled rotary amplitudes", 1},
    {"rope.scaling.alpha", "NTK rotary scaling", 1},
    {"rope.scaling.yarn_ext_factor", "a variant of YaRN", 1},
}};

void check_supported(const ArchitectureKeys& keys) {
  for (const auto& [key, feature, neutral, except_in] : unsupported_keys) {
    if (keys.are_of(except_in)) continue;
    const double value = keys.find<double>(key).value_or(0);
    if (value != 0 && value != neutral) keys.unsupported(feature, key, value);
  }
  // The specification's default, and its name for Llama's reordered rows.
  const auto layout = keys.find<std::string>("tensor_data_layout").value_or("reference");
  if (layout != "reference" && layout != "Meta AI original pth") {
    keys.unsupported("another order of weights", "tensor_data_layout", printable(layout));
  }
  if (!keys.find<bool>("attention.causal").value_or(true)) {
    keys.unsupported("attention in both directions", "attention.causal", false);
  }
}

void read_heads(const ArchitectureKeys& keys, Hyperparameters& sizes) {
  const uint32_t heads = keys.size_in(0, "attention.head_count", most_heads);
  constexpr std::string_view log_multiplier = "rope.scaling.yarn_log_multiplier";
  const double multiplier = keys.positive_or(log_multiplier, 0);
  if (!keys.find<int64_t>("attention.kv_lora_rank")) {
    if (multiplier != 0 && !keys.are_of("mistral3")) {
      keys.unsupported("a variant of YaRN", log_multiplier, multiplier);
    }
    sizes.head_size = read_head_size(keys, "", sizes.hidden / heads);
    sizes.rotary = read_rotary(keys, sizes.head_size, sizes.context);
    return;
  }
  // With latent attention, key_length is the cache's in all but early files.
  sizes.head_size = keys.size("attention.key_length_mla", most_head_size,
                              keys.find<int64_t>("attention.key_length"));
  if (keys.count("rope.dimension_count", sizes.head_size - 1) == 0) return;
  sizes.rotary = read_rotary(keys, sizes.head_size, sizes.context);
  if (!sizes.rotary.yarn || multiplier == 0) return;
  // DeepSeek's YaRN sharpens the whole score, and not only its rotary part.
  sizes.rotary.gain = 1;
  sizes.score_gain =
      static_cast<float>(std::pow(1 + multiplier * std::log(sizes.rotary.yarn->factor), 2));
}

// Granite multiplies each block's result by r before it joins the residual. Only RMS norms read the
// residual, so it is kept divided by r instead, and their epsilon by r squared. That takes no step.
void read_scales(const ArchitectureKeys& keys, Hyperparameters& sizes) {
  const auto scale = [&](std::string_view key) {
    const auto value = static_cast<float>(keys.positive_or(key, 1));
    if (value < 1e-4F || value > 1e4F) keys.reject(key, value, "from 0.0001 to 10000");
    return value;
  };
  const float residual = scale("residual_scale");
  sizes.embedding_scale = scale("embedding_scale") / residual;
  sizes.epsilon /= residual * residual;
  sizes.logit_divisor = scale("logit_scale");
}

}  // namespace

uint32_t read_head_size(const ArchitectureKeys& keys, std::string_view suffix, uint32_t otherwise) {
  const std::string of_keys = fmt::format("attention.key_length{}", suffix);
  const std::string of_values = fmt::format("attention.value_length{}", suffix);
  const uint32_t size = keys.size(of_keys, most_head_size, otherwise);
  if (size % 2 != 0) keys.reject(of_keys, size, "even");
  const uint32_t value_size = keys.size(of_values, most_head_size, size);
  if (value_size != size && !keys.are_of("mimo2")) {
    keys.unsupported("values of another size than its keys", of_values, value_size);
  }
  return size;
}

Hyperparameters read_hyperparameters(const ArchitectureKeys& keys) {
  check_supported(keys);

  Hyperparameters sizes;
  const uint32_t stored_layers = keys.size("block_count", most_layers);
  sizes.unused_layers = keys.count("nextn_predict_layers", stored_layers - 1);
  sizes.layers = stored_layers - sizes.unused_layers;
  sizes.context = keys.size("context_length", most_context);
  sizes.hidden = keys.size("embedding_length", most_width);
  read_heads(keys, sizes);
  sizes.window = keys.count("attention.sliding_window", most_context);
  sizes.epsilon = static_cast<float>(keys.positive("attention.layer_norm_rms_epsilon"));
  sizes.logit_cap = static_cast<float>(keys.positive_or("final_logit_softcapping", 0));
  read_scales(keys, sizes);
  return sizes;
}

}  // namespace spillway
