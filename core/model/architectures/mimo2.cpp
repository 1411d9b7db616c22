// MiMo V2: five layers with a short window and sinks to each full one, and values that are smaller
// than the keys.
#include "model/architectures/architectures.hpp"
#include "model/balanced_experts.hpp"

namespace spillway {

using enum Activation;

void describe_mimo2(ModelBuilder& model) {
  const ArchitectureKeys& keys = model.keys();
  model.require_window();
  model.set_hidden_state(Model::HiddenState::residual);
  const uint32_t key_size = model.sizes().head_size;
  const uint32_t value_size = keys.size("attention.value_length", key_size, key_size);
  if (value_size % 2 != 0) keys.reject("attention.value_length", value_size, "even");
  const auto value_scale = static_cast<float>(keys.positive_or("attention.value_scale", 1));
  const Rotary& far = model.sizes().rotary;
  const Rotary nearby{.pairs = far.pairs, .base = keys.positive("rope.freq_base_swa", 10000)};

  for (const Layer& layer : layers_of(model)) {
    Attention attention = layer.attention(layer.window() != 0 ? nearby : far);
    attention.smaller_values = value_size < key_size ? value_size : 0;
    if (layer.has("attn_sinks.weight")) {
      attention.sinks = layer.vector("attn_sinks.weight", attention.heads);
    }
    const Blend scale{.out = value,
                      .in = value,
                      .columns = uint64_t{attention.kv_heads} * value_size,
                      .scale = value_scale};
    layer.add_attention({layer.query_key_value(attention), scale, attention,
                         layer.attention_output(attention, residual)});
    if (layer.has("ffn_gate_inp.weight")) {
      layer.add_feed_forward({balanced_experts(model, layer, layer.norm("ffn_norm"))});
    } else {
      layer.add_swiglu(layer.norm("ffn_norm"));
    }
  }
}

}  // namespace spillway
