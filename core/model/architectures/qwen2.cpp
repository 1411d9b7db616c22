// Qwen2 and Qwen2.5: Llama with biases on query, key and value, and with its rows never reordered.
#include "model/architectures/architectures.hpp"

namespace spillway {

void describe_qwen2(ModelBuilder& model) {
  for (uint32_t layer = 0; layer < model.sizes().layers; ++layer) {
    model.add_attention_block(layer, model.attention(/*rotary_halves=*/true));
    model.add_feed_forward_block(layer);
  }
}

}  // namespace spillway
