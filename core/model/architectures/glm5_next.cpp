// GLM-5.3-Flash: three layers of Kimi Delta Attention (KDA) to each one of sparse latent attention
// without positions, on streams that a doubly stochastic matrix mixes (mHC).
#include "model/architectures/architectures.hpp"
#include "model/balanced_experts.hpp"
#include "model/hyper_connections.hpp"
#include "model/latent_layers.hpp"
#include "spillway/sparse_operations.h"

namespace spillway {

using enum Activation;

namespace {

DeltaNet kda_sizes(const ModelBuilder& model) {
  const ArchitectureKeys& keys = model.keys();
  const uint32_t heads = keys.size("attention.head_count", most_heads);
  const uint32_t size = keys.size("kda.head_dim", most_head_size);
  const DeltaNet net{
      .heads = heads,
      .key_heads = heads,
      .key_size = size,
      .value_size = size,
      .tap_count = keys.size("ssm.conv_kernel", 8),
      .epsilon = model.sizes().epsilon,
      .key_epsilon = 1e-6F,
      .decays_by_row = true,
      .decay_floor = static_cast<float>(keys.find<double>("kda.gate_lower_bound").value_or(0)),
      .sigmoid_gate = true};
  if (net.tap_count < 2) keys.reject("ssm.conv_kernel", net.tap_count, "from 2 to 8");
  if (!(net.decay_floor <= 0 && net.decay_floor >= -1000)) {
    keys.reject("kda.gate_lower_bound", net.decay_floor, "from -1000 to 0");
  }
  return net;
}

std::vector<Step> kda(ModelBuilder& model, const Layer& layer) {
  DeltaNet net = kda_sizes(model);
  const uint64_t hidden = layer.hidden();
  const uint64_t size = net.key_size;
  const uint64_t inner = net.heads * size;
  net.taps = model.stacked({layer.named("ssm_conv1d_q.weight"), layer.named("ssm_conv1d_k.weight"),
                            layer.named("ssm_conv1d_v.weight")},
                           inner, net.tap_count);
  net.rates = layer.vector("ssm_a", net.heads);
  net.decay_bias = layer.vector("ssm_dt.bias", inner);
  net.norm = layer.vector("ssm_norm.weight", size);

  Linear in =
      layer.query_key_value({.heads = net.heads, .kv_heads = net.heads, .head_size = net.key_size});
  for (size_t i = 0; i < in.projections.size(); ++i) {
    in.projections[i].out = query;
    in.projections[i].column = i * inner;
  }
  in.projections.push_back(layer.project("ssm_f_a", hidden, size, low_rank));
  in.projections.push_back(layer.project("ssm_g_a", hidden, size, latent));
  in.projections.push_back(layer.project("ssm_beta", hidden, net.heads, strength));
  return {in, Linear{Plain{low_rank}, {layer.project("ssm_f_b", size, inner, decay)}},
          Linear{Plain{latent}, {layer.project("ssm_g_b", size, inner, gate)}}, net,
          Linear{Plain{attended}, {layer.project("attn_output", inner, hidden, branch)}}};
}

}  // namespace

void describe_glm5_next(ModelBuilder& model) {
  const ArchitectureKeys& keys = model.keys();
  if (constexpr std::string_view tail = "attention.indexer.kpool_select_tail";
      !keys.find<bool>(tail).value_or(true)) {
    keys.unsupported("attention that leaves out the newest tokens", tail, false);
  }
  const uint32_t pool = keys.size("attention.indexer.kpool", SPW_MOST_POOLED);
  LatentLayers attention(model);
  // A draft head has a plain residual.
  if (model.is_head()) {
    const Layer layer = layers_of(model)[0];
    layer.add_attention(attention.sparse(layer, residual, {.pool = pool}));
    return layer.add_feed_forward(
        balanced_feed_forward(model, layer, layer.norm("ffn_norm"), residual));
  }
  model.begin_streams();
  for (const Layer& layer : layers_of(model)) {
    const bool recurrent = keys.listed(layer.index(), "attention.head_count_kv") == 0;
    layer.add_attention(within_streams(
        model, layer.named("hc_attn"),
        recurrent ? kda(model, layer) : attention.sparse(layer, branch, {.pool = pool})));
    layer.add_feed_forward(
        within_streams(model, layer.named("hc_ffn"),
                       balanced_feed_forward(model, layer, layer.norm("ffn_norm"), branch)));
  }
  model.end_streams({ReadStreams{}}, false);
}

}  // namespace spillway
