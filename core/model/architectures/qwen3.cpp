// Qwen3: Qwen2 without the biases, and with each query and key head normalised before it is turned.
// Its mixture has routed experts and no shared one. Any layer may be dense instead.
#include "model/architectures/architectures.hpp"

namespace spillway {

namespace {

void add_qwen3_attention(const Layer& layer, const Rotary& rotary) {
  Attention attention = layer.attention(rotary);
  layer.normalize_heads(attention);
  layer.add_plain_attention(attention);
}

}  // namespace

void describe_qwen3(ModelBuilder& model) {
  for (const Layer& layer : layers_of(model)) {
    add_qwen3_attention(layer, model.sizes().rotary);
    layer.add_swiglu(layer.norm("ffn_norm"));
  }
}

void describe_qwen3moe(ModelBuilder& model) {
  for (const Layer& layer : layers_of(model)) {
    add_qwen3_attention(layer, model.sizes().rotary);
    if (model.keys().listed(layer.index(), "dense_layers").value_or(0) != 0) {
      layer.add_swiglu(layer.norm("ffn_norm"));
    } else {
      layer.add_feed_forward({layer.experts(layer.norm("ffn_norm"))});
    }
  }
}

}  // namespace spillway
