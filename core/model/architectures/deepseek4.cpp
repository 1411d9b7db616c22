// DeepSeek V4: all heads attend to one vector of each token in a short window, and to compressed
// ones for the rest: the best of those for 4 tokens, or all of those for 128. Its first layers
// route by the token's number.
#include "model/architectures/architectures.hpp"
#include "model/compressed_layer.hpp"
#include "model/hyper_connections.hpp"

namespace spillway {

using enum Activation;

namespace {

constexpr uint32_t indexed_pool = 4;

std::vector<Step> v4_attention(ModelBuilder& model, const Layer& layer) {
  CompressedLayer own(model, layer);
  const uint32_t pool = own.attention.pool;
  const auto compress = [&](const std::string& stem, uint32_t size, bool for_index) {
    Compressor compressor = own.compressor(stem + "_norm.weight", size, for_index);
    compressor.overlaps = pool == indexed_pool;
    const uint64_t width = compressor.width();
    compressor.bias = model.small_matrix(layer.named(stem + "_ape.weight"), pool, width);
    own.project(stem + "_kv", width, for_index ? index_key : pool_values);
    own.project(stem + "_gate", width, for_index ? index_gates : pool_gates);
    return compressor;
  };
  if (pool == 0) return own.steps({});
  const Compressor entries = compress("attn_compressor", own.attention.head_size, false);
  if (pool != indexed_pool) return own.steps({entries});
  return own.steps(
      {entries, compress("indexer_compressor", own.index_size(), true), own.index(own_selection)});
}

}  // namespace

void describe_deepseek4(ModelBuilder& model) {
  model.begin_streams();
  model.set_hidden_state(Model::HiddenState::streams);
  for (const Layer& layer : layers_of(model)) {
    layer.add_attention(within_streams(model, layer.named("hc_attn"), v4_attention(model, layer)));
    layer.add_feed_forward(
        within_streams(model, layer.named("hc_ffn"), deepseek4_feed_forward(model, layer)));
  }
  model.end_streams(weighted_sum_of_streams(model, "output_hc"), false);
}

}  // namespace spillway
