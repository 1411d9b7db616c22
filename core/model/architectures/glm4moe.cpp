// GLM-4.5 to 4.7: half of each head is turned. After a few dense layers come shared experts beside
// routed ones, which are scored by a sigmoid and chosen with a bias that balances their load.
#include "model/architectures/architectures.hpp"

namespace spillway {

void describe_glm4moe(ModelBuilder& model) {
  const ArchitectureKeys& keys = model.keys();
  const uint32_t dense_layers = keys.count("leading_dense_block_count", model.sizes().layers);
  const uint32_t shared_count = keys.size("expert_shared_count", SPW_MOST_EXPERTS);
  const bool normalized_heads = model.has(in_layer(0, "attn_q_norm.weight"));  // not in Air

  for (const Layer& layer : layers_of(model)) {
    Attention attention = layer.attention(model.sizes().rotary);
    if (normalized_heads) layer.normalize_heads(attention);
    layer.add_plain_attention(attention);

    const RmsNorm input = layer.norm("post_attention_norm");
    if (layer.index() < dense_layers) {
      layer.add_swiglu(input);
      continue;
    }
    const Layer::GatedUnit shared{shared_count * layer.expert_width(), "_shexp"};
    const Linear in = layer.gate_and_up(shared, input);
    Experts experts = layer.experts(input);
    // Its defaults are not the others'.
    if (keys.find<int64_t>("expert_gating_func").value_or(0) == 0) experts.sigmoid = true;
    experts.normalize = keys.find<bool>("expert_weights_norm").value_or(false);
    experts.choice_bias = layer.vector("exp_probs_b.bias", experts.count);
    layer.add_feed_forward({in, experts, layer.down(shared, Activation::residual)});
  }
}

}  // namespace spillway
