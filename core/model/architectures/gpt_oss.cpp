// gpt-oss: attention with a learned sink for each head, windowed in every other layer, and routed
// experts with a clamped SwiGLU. Every matrix of a layer has a bias.
#include "model/architectures/architectures.hpp"

namespace spillway {

void describe_gpt_oss(ModelBuilder& model) {
  model.require_window();
  Rotary rotary = model.sizes().rotary;
  // It is trained with YaRN's ramp unrounded, which GGUF has no key for.
  if (rotary.yarn) rotary.yarn->whole_pairs = false;
  Rotary nearby = rotary;
  nearby.base = model.keys().positive("rope.freq_base_swa", rotary.base);

  for (const Layer& layer : layers_of(model)) {
    const uint32_t window = layer.window(/*period=*/2);
    Attention attention = layer.attention(window != 0 ? nearby : rotary);
    attention.window = window;
    attention.sinks = layer.vector("attn_sinks.weight", attention.heads);
    layer.add_plain_attention(attention);

    Experts experts = layer.experts(layer.norm("post_attention_norm"));
    experts.curve = SPW_CURVE_CLAMPED;
    layer.add_feed_forward({experts});
  }
}

}  // namespace spillway
