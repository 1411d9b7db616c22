// Qwen3.5: three layers of Gated DeltaNet to each one of gated attention. Its mixture has routed
// experts, and a shared one behind a sigmoid gate.
#include "model/architectures/qwen35.hpp"

#include "model/architectures/architectures.hpp"

namespace spillway {

using enum Activation;

namespace {

// GGUF files its sizes under the keys of Mamba's.
DeltaNet delta_net_sizes(const ArchitectureKeys& keys) {
  DeltaNet net{.heads = keys.size("ssm.time_step_rank", most_heads),
               .key_heads = keys.size("ssm.group_count", most_heads),
               .key_size = keys.size("ssm.state_size", most_head_size),
               .tap_count = keys.size("ssm.conv_kernel", 8),
               .tiled_heads = true};  // as the converter reorders them
  if (net.tap_count < 2) keys.reject("ssm.conv_kernel", net.tap_count, "from 2 to 8");
  if (net.heads % net.key_heads != 0) {
    keys.reject("ssm.group_count", net.key_heads,
                fmt::format("a divisor of the {} heads", net.heads));
  }
  const uint32_t values = keys.size("ssm.inner_size", int64_t{net.heads} * most_head_size);
  if (values % net.heads != 0) {
    keys.reject("ssm.inner_size", values, fmt::format("a multiple of the {} heads", net.heads));
  }
  net.value_size = values / net.heads;
  return net;
}

void add_token_mixer(ModelBuilder& model, const Layer& layer) {
  if (is_recurrent(model, layer)) {
    return layer.add_attention(
        qwen_recurrence(model, layer, layer.norm("attn_norm"), residual, false));
  }
  layer.add_plain_attention(qwen_attention(model, layer));
}

}  // namespace

bool is_recurrent(const ModelBuilder& model, const Layer& layer) {
  const ArchitectureKeys& keys = model.keys();
  if (model.is_head()) return false;
  if (const auto flag = keys.listed(layer.index(), "attention.recurrent_layers")) return *flag != 0;
  return (layer.index() + 1) % keys.size("full_attention_interval", most_layers, 4) != 0;
}

std::vector<Step> qwen_recurrence(ModelBuilder& model, const Layer& layer,
                                  const Linear::Input& input, Activation out, bool sigmoid_gate) {
  DeltaNet net = delta_net_sizes(model.keys());
  net.taps = model.small_matrix(layer.named("ssm_conv1d.weight"), net.channels(), net.tap_count);
  net.rates = layer.vector("ssm_a", net.heads);
  net.decay_bias = layer.vector("ssm_dt.bias", net.heads);
  net.norm = layer.vector("ssm_norm.weight", net.value_size);
  net.epsilon = model.sizes().epsilon;
  net.sigmoid_gate = sigmoid_gate;

  const uint64_t hidden = layer.hidden();
  const uint64_t values = uint64_t{net.heads} * net.value_size;
  model.split(layer.named("attn_qkv_gate"), hidden,
              {{layer.named("attn_qkv"), net.channels()}, {layer.named("attn_gate"), values}});
  model.split(layer.named("ssm_beta_alpha"), hidden,
              {{layer.named("ssm_beta"), net.heads}, {layer.named("ssm_alpha"), net.heads}});
  return {Linear{input,
                 {layer.project("attn_qkv", hidden, net.channels(), query),
                  layer.project("attn_gate", hidden, values, gate),
                  layer.project("ssm_alpha", hidden, net.heads, decay),
                  layer.project("ssm_beta", hidden, net.heads, strength)}},
          net, Linear{Plain{attended}, {layer.project("ssm_out", values, hidden, out)}}};
}

// Text has one position in all of rope.dimension_sections, so they turn as plain pairs do.
Attention qwen_attention(const ModelBuilder& model, const Layer& layer) {
  Attention attention = layer.attention(model.sizes().rotary);
  attention.gated = true;
  layer.normalize_heads(attention);
  return attention;
}

std::vector<Step> qwen_mixture(const ModelBuilder& model, const Layer& layer,
                               const Linear::Input& input, Activation out) {
  const Layer::GatedUnit shared{model.keys().size("expert_shared_feed_forward_length", most_width),
                                "_shexp"};
  Linear in = layer.gate_and_up(shared, input);
  in.projections.push_back(layer.project("ffn_gate_inp_shexp", layer.hidden(), 1, strength));
  Experts experts = layer.experts(input);
  experts.out = out;
  return {
      in, experts, layer.down(shared, branch),
      Blend{.out = out, .in = branch, .columns = layer.hidden(), .gate = strength, .addend = out}};
}

void describe_qwen35(ModelBuilder& model) {
  for (const Layer& layer : layers_of(model)) {
    add_token_mixer(model, layer);
    layer.add_swiglu(layer.norm("post_attention_norm"));
  }
}

void describe_qwen35moe(ModelBuilder& model) {
  for (const Layer& layer : layers_of(model)) {
    add_token_mixer(model, layer);
    layer.add_feed_forward(qwen_mixture(model, layer, layer.norm("post_attention_norm"), residual));
  }
}

}  // namespace spillway
