// Gemma 3: five windowed layers to each one that sees everything, normalised query and key heads,
// GeGLU, and a norm after each block as well as before it.
#include <cmath>

#include "model/architectures/architectures.hpp"

namespace spillway {

using enum Activation;

void describe_gemma3(ModelBuilder& model) {
  const Hyperparameters& sizes = model.sizes();
  const auto hidden = static_cast<float>(sizes.hidden);
  model.add_to_prologue(Blend{.columns = sizes.hidden, .scale = std::sqrt(hidden)});
  const Rotary nearby{sizes.rotary.pairs, model.keys().positive("rope.freq_base_swa", 10000)};

  for (const Layer& layer : layers_of(model)) {
    const uint32_t window = layer.window(/*period=*/6);
    Attention attention = layer.attention(window != 0 ? nearby : sizes.rotary);
    attention.window = window;
    // The 27B model scales by hidden / heads, not by its head size. GGUF has only its depth to go
    // by.
    if (sizes.layers == 62) {
      attention.scale = std::sqrt(static_cast<float>(attention.heads) / hidden);
    }
    layer.normalize_heads(attention);
    layer.add_attention({layer.query_key_value(attention), attention,
                         layer.attention_output(attention, branch),
                         layer.post_norm("post_attention_norm", residual, branch, residual)});

    const Layer::GatedUnit unit = layer.dense_unit(SPW_CURVE_GELU);
    layer.add_feed_forward({layer.gate_and_up(unit, layer.norm("ffn_norm")),
                            layer.down(unit, branch),
                            layer.post_norm("post_ffw_norm", residual, branch, residual)});
  }
}

}  // namespace spillway
