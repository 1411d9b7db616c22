// Llama 2, Llama 3, Mistral and SmolLM: pre-norm layers of rotary attention and SwiGLU.
#include "model/architectures/architectures.hpp"

namespace spillway {

void describe_llama(ModelBuilder& model) {
  // It is trained with pairs (i, i + d/2), which conversion to GGUF turns into neighbours.
  const Attention attention = model.attention(/*rotary_halves=*/model.files().rows_as_trained);
  for (uint32_t layer = 0; layer < model.sizes().layers; ++layer) {
    model.add_attention_block(layer, attention);
    model.add_feed_forward_block(layer);
  }
}

}  // namespace spillway
