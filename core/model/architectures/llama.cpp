// Llama 2, Llama 3, Mistral and SmolLM: pre-norm layers of rotary attention and SwiGLU. Mixtral has
// routed experts in the place of each SwiGLU.
#include "model/architectures/architectures.hpp"

namespace spillway {

namespace {

constexpr uint32_t first_mistral_window = 4096;

// The converter leaves out the window of Mistral 7B v0.1 and its fine-tunes, so their sizes must
// tell. The later versions, which have no window, and Llama 3 have other rotary bases.
bool is_first_mistral(const ModelBuilder& model) {
  const Hyperparameters& sizes = model.sizes();
  const ArchitectureKeys& keys = model.keys();
  const Rotary& rotary = sizes.rotary;
  return !model.files().rows_as_trained && !keys.find<int64_t>("attention.sliding_window") &&
         sizes.layers == 32 && sizes.hidden == 4096 && rotary.base == 10000 &&
         rotary.stretch == 1 && !rotary.yarn && !rotary.stored_divisors &&
         (sizes.context == 32768 || sizes.context == 8192) &&
         keys.size_in(0, "feed_forward_length", most_width) == 14336 &&
         keys.size_in(0, "attention.head_count_kv", most_heads, 32) == 8;
}

}  // namespace

void describe_llama(ModelBuilder& model) {
  Rotary rotary = model.sizes().rotary;
  // It is trained with pairs (i, i + d/2), which conversion to GGUF turns into neighbours.
  rotary.halves = model.files().rows_as_trained;
  const bool routed = model.keys().count("expert_count", SPW_MOST_EXPERTS) != 0;
  const bool first_mistral = !routed && is_first_mistral(model);
  for (const Layer& layer : layers_of(model)) {
    Attention attention = layer.attention(rotary);
    if (first_mistral) attention.window = first_mistral_window;
    layer.add_plain_attention(attention);
    if (routed) {
      layer.add_feed_forward({layer.experts(layer.norm("ffn_norm"))});
    } else {
      layer.add_swiglu(layer.norm("ffn_norm"));
    }
  }
}

}  // namespace spillway
