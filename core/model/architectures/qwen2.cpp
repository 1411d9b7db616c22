// Qwen2 and Qwen2.5: Llama with biases on query, key and value, and with its rows never reordered.
#include "model/architectures/architectures.hpp"

namespace spillway {

void describe_qwen2(ModelBuilder& model) {
  for (const Layer& layer : layers_of(model)) {
    layer.add_plain_attention(layer.attention(model.sizes().rotary));
    layer.add_swiglu(layer.norm("ffn_norm"));
  }
}

}  // namespace spillway
