// Qwen3: Qwen2 without the biases, and with each query and key head normalised before it is turned.
#include "model/architectures/architectures.hpp"

namespace spillway {

void describe_qwen3(ModelBuilder& model) {
  for (uint32_t layer = 0; layer < model.sizes().layers; ++layer) {
    Attention attention = model.attention(/*rotary_halves=*/true);
    attention.query_norm = model.vector(in_layer(layer, "attn_q_norm.weight"), attention.head_size);
    attention.key_norm = model.vector(in_layer(layer, "attn_k_norm.weight"), attention.head_size);
    model.add_attention_block(layer, attention);
    model.add_feed_forward_block(layer);
  }
}

}  // namespace spillway
