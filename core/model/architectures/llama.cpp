// Llama 2, Llama 3, Mistral and SmolLM: pre-norm layers of rotary attention and SwiGLU. Mixtral has
// routed experts in the place of each SwiGLU.
#include "model/architectures/architectures.hpp"

namespace spillway {

void describe_llama(ModelBuilder& model) {
  Rotary rotary = model.sizes().rotary;
  // It is trained with pairs (i, i + d/2), which conversion to GGUF turns into neighbours.
  rotary.halves = model.files().rows_as_trained;
  const bool routed = model.keys().count("expert_count", SPW_MOST_EXPERTS) != 0;
  for (const Layer& layer : layers_of(model)) {
    layer.add_plain_attention(layer.attention(rotary));
    if (routed) {
      layer.add_feed_forward({layer.experts(layer.norm("ffn_norm"))});
    } else {
      layer.add_swiglu(layer.norm("ffn_norm"));
    }
  }
}

}  // namespace spillway
