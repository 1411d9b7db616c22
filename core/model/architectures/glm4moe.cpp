// GLM-4.5 to 4.7: half of each head is turned, and the experts are DeepSeek V3's.
#include "model/architectures/architectures.hpp"
#include "model/balanced_experts.hpp"

namespace spillway {

void describe_glm4moe(ModelBuilder& model) {
  const std::vector<Layer> layers = layers_of(model);
  const bool normalized_heads = layers[0].has("attn_q_norm.weight");  // not in Air
  for (const Layer& layer : layers) {
    Attention attention = layer.attention(model.sizes().rotary);
    if (normalized_heads) layer.normalize_heads(attention);
    layer.add_plain_attention(attention);
    layer.add_feed_forward(balanced_feed_forward(model, layer, layer.norm("post_attention_norm"),
                                                 Activation::residual));
  }
}

}  // namespace spillway
