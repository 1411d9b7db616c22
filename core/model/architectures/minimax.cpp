// MiniMax M2 normalises all of a token's queries together, and all of its keys. M3 normalises each
// head, has gpt-oss's clamped SwiGLU, and lets each KV head attend to the blocks that it chooses.
#include "model/architectures/architectures.hpp"
#include "model/balanced_experts.hpp"
#include "model/indexer.hpp"

namespace spillway {

using enum Activation;

namespace {

BlockIndexer block_indexer(ModelBuilder& model, const Layer& layer, const Attention& attention) {
  const ArchitectureKeys& keys = model.keys();
  const Indexer sizes = indexer_sizes(model, layer, 1, model.sizes().rotary);
  if (sizes.heads != attention.kv_heads) {
    keys.reject("attention.indexer.head_count", sizes.heads,
                fmt::format("the number of key heads, {}", attention.kv_heads));
  }
  const uint32_t blocks = sizes.selection.budget;
  const uint32_t block = keys.size("attention.indexer.block_size", most_budget / blocks);
  return {.selection = {layer.index(), blocks * block, 1, sizes.heads, own_selection},
          .block = block,
          .local = keys.count("attention.indexer.local_blocks", blocks),
          .head_size = sizes.head_size,
          .frequencies = attention.frequencies,
          .rotary_halves = attention.rotary_halves,
          .rotary_gain = attention.rotary_gain,
          .query_norm = layer.vector("indexer.q_norm.weight", sizes.head_size),
          .key_norm = layer.vector("indexer.k_norm.weight", sizes.head_size),
          .epsilon = attention.epsilon};
}

bool is_block_sparse(const ModelBuilder& model, const Layer& layer) {
  constexpr std::string_view types = "attention.indexer.types";
  const ArchitectureKeys& keys = model.keys();
  if (keys.find<Metadata::Integers>(types)) {
    return keys.list(types, layer.index() + 1)[layer.index()] != 0;
  }
  return layer.index() >= keys.count("leading_dense_block_count", model.sizes().layers);
}

void add_m3_attention(ModelBuilder& model, const Layer& layer) {
  Attention attention = layer.attention(model.sizes().rotary);
  layer.normalize_heads(attention);
  if (!is_block_sparse(model, layer)) return layer.add_plain_attention(attention);
  const BlockIndexer indexer = block_indexer(model, layer, attention);
  attention.selection = indexer.selection;
  const uint64_t size = indexer.head_size;
  Linear in = layer.query_key_value(attention);
  in.projections.push_back(
      layer.project("indexer.q_proj", layer.hidden(), attention.kv_heads * size, index_query));
  in.projections.push_back(layer.project("indexer.k_proj", layer.hidden(), size, index_key));
  layer.add_attention({in, indexer, attention, layer.attention_output(attention, residual)});
}

}  // namespace

void describe_minimax_m2(ModelBuilder& model) {
  for (const Layer& layer : layers_of(model)) {
    const Attention attention = layer.attention(model.sizes().rotary);
    const auto normalize = [&](std::string_view name, Activation which, uint64_t heads) {
      const uint64_t width = heads * attention.head_size;
      return Blend{which, which, width, width, layer.vector(name, width), attention.epsilon};
    };
    layer.add_attention({layer.query_key_value(attention),
                         normalize("attn_q_norm.weight", query, attention.heads),
                         normalize("attn_k_norm.weight", key, attention.kv_heads), attention,
                         layer.attention_output(attention, residual)});
    layer.add_feed_forward({balanced_experts(model, layer, layer.norm("ffn_norm"))});
  }
}

void describe_minimax_m3(ModelBuilder& model) {
  for (const Layer& layer : layers_of(model)) {
    add_m3_attention(model, layer);
    layer.add_feed_forward(balanced_feed_forward(model, layer, layer.norm("ffn_norm"), residual,
                                                 {.curve = SPW_CURVE_CLAMPED}));
  }
}

}  // namespace spillway
