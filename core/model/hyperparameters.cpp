#include "model/hyperparameters.hpp"

#include <array>

#include "model/file_checks.hpp"

namespace spillway {

namespace {

struct UnsupportedKey {
  std::string_view key;
  std::string_view feature;
  double neutral = 0;  // besides 0, which means unset
};

constexpr std::array<UnsupportedKey, 12> unsupported_keys = {{
    {"expert_group_count", "groups of experts", 1},
    {"attention.max_alibi_bias", "ALiBi"},
    {"attention.clamp_kqv", "clamped attention"},
    {"attn_logit_softcapping", "capped attention scores"},
    {"logit_scale", "scaled logits", 1},
    {"embedding_scale", "scaled embeddings", 1},
    {"residual_scale", "a scaled residual", 1},
    {"rope.scale", "an early kind of rotary scaling", 1},
    {"rope.scaling.attn_factor", "scaled rotary amplitudes", 1},
    {"rope.scaling.alpha", "NTK rotary scaling", 1},
    {"rope.scaling.yarn_ext_factor", "a variant of YaRN", 1},
    {"rope.scaling.yarn_log_multiplier", "a variant of YaRN"},
}};

void check_supported(const ArchitectureKeys& keys) {
  for (const auto& [key, feature, neutral] : unsupported_keys) {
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

}  // namespace

uint32_t read_head_size(const ArchitectureKeys& keys, std::string_view suffix, uint32_t otherwise) {
  const std::string of_keys = fmt::format("attention.key_length{}", suffix);
  const std::string of_values = fmt::format("attention.value_length{}", suffix);
  const uint32_t size = keys.size(of_keys, most_head_size, otherwise);
  if (size % 2 != 0) keys.reject(of_keys, size, "even");
  if (const uint32_t value_size = keys.size(of_values, most_head_size, size); value_size != size) {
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
  const uint32_t heads = keys.size_in(0, "attention.head_count", most_heads);
  sizes.head_size = read_head_size(keys, "", sizes.hidden / heads);
  sizes.window = keys.count("attention.sliding_window", most_context);
  sizes.rotary = read_rotary(keys, sizes.head_size, sizes.context);
  sizes.epsilon = static_cast<float>(keys.positive("attention.layer_norm_rms_epsilon"));
  sizes.logit_cap = static_cast<float>(keys.positive_or("final_logit_softcapping", 0));
  return sizes;
}

}  // namespace spillway
