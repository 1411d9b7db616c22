#include "model/compressed_layer.hpp"

#include <bit>

#include "model/balanced_experts.hpp"
#include "model/indexer.hpp"
#include "spillway/compressed_operations.h"

namespace spillway {

using enum Activation;

namespace {

uint32_t pool_of(const ModelBuilder& model, const Layer& layer) {
  constexpr std::string_view key = "attention.compress_ratios";
  if (model.is_head()) return 0;
  const int64_t pool = model.keys().list(key, model.sizes().layers)[layer.index()];
  if (pool != 0 && (pool < 0 || pool > SPW_MOST_COMPRESSED ||
                    !std::has_single_bit(static_cast<uint64_t>(pool)))) {
    model.keys().reject(key, pool, "0, or a power of two up to 128");
  }
  return static_cast<uint32_t>(pool);
}

// Only the layers that see far are stretched, and YaRN leaves their amplitude alone.
Rotary rotary_of(const ModelBuilder& model, uint32_t pool) {
  Rotary rotary = model.sizes().rotary;
  if (pool == 0) return {.pairs = rotary.pairs, .base = rotary.base};
  constexpr std::string_view key = "attention.compress_rope_freq_base";
  rotary.base = model.keys().positive(key);
  if (rotary.base <= 1) model.keys().reject(key, rotary.base, "above 1");
  return rotary;
}

CompressedAttention window_attention(ModelBuilder& model, const Layer& layer) {
  const uint32_t heads = model.keys().size("attention.head_count", most_heads);
  const uint32_t pool = pool_of(model, layer);
  return {.heads = heads,
          .head_size = model.sizes().head_size,
          .window = model.keys().size("attention.sliding_window", most_context),
          .pool = pool,
          .frequencies = model.frequencies(rotary_of(model, pool)),
          .norm = layer.vector("attn_kv_a_norm.weight", model.sizes().head_size),
          .sinks = layer.vector("attn_sinks.weight", heads),
          .epsilon = model.sizes().epsilon};
}

}  // namespace

CompressedLayer::CompressedLayer(ModelBuilder& model, const Layer& layer)
    : attention(window_attention(model, layer)),
      model_(model),
      layer_(layer),
      rank_(model.keys().size("attention.q_lora_rank", most_width)),
      from_input_{layer.norm("attn_norm"), {}},
      from_low_rank_{
          RmsNorm{low_rank, layer.vector("attn_q_a_norm.weight", rank_), attention.epsilon},
          {layer.project("attn_q_b", rank_, uint64_t{attention.heads} * attention.head_size,
                         query)}} {
  project("attn_q_a", rank_, low_rank);
  project("attn_kv", attention.head_size, latent);
}

void CompressedLayer::project(std::string_view stem, uint64_t rows, Activation out) {
  from_input_.projections.push_back(layer_.project(stem, layer_.hidden(), rows, out));
}

Indexer CompressedLayer::indexer_sizes() const {
  return spillway::indexer_sizes(model_, layer_, 1, rotary_of(model_, attention.pool));
}

uint32_t CompressedLayer::index_size() const { return indexer_sizes().head_size; }

EntryIndexer CompressedLayer::index(Activation selection) {
  Indexer sizes = indexer_sizes();
  sizes.selection.in = selection;
  project("indexer.proj", sizes.heads, index_weights);
  from_low_rank_.projections.push_back(layer_.project(
      "indexer.attn_q_b", rank_, uint64_t{sizes.heads} * sizes.head_size, index_query));
  attention.selection = sizes.selection;
  return {sizes.selection, attention.pool, sizes.heads, sizes.head_size, attention.frequencies};
}

Compressor CompressedLayer::compressor(std::string_view norm, uint32_t size, bool for_index) const {
  return {.for_index = for_index,
          .size = size,
          .pool = attention.pool,
          .frequencies = attention.frequencies,
          .norm = layer_.vector(norm, size),
          .epsilon = attention.epsilon};
}

// Each group of heads has a narrow projection of its own.
std::vector<Step> CompressedLayer::steps(const std::vector<Step>& entries) const {
  constexpr std::string_view key = "attention.output_group_count";
  const ArchitectureKeys& keys = model_.keys();
  const uint32_t width = attention.heads * attention.head_size;
  const uint32_t groups = keys.size(key, attention.heads);
  if (width % groups != 0) keys.reject(key, groups, "a divisor of the heads' width");
  const uint64_t rows = uint64_t{groups} * keys.size("attention.output_lora_rank", most_width);
  const TensorId narrow = model_.matrix(layer_.named("attn_output_a.weight"), rows, width / groups);
  return joined({{from_input_, from_low_rank_},
                 entries,
                 {attention, Linear{Heads{attended, groups, width / groups}, {{narrow, absorbed}}},
                  Linear{Plain{absorbed},
                         {layer_.project("attn_output_b", rows, layer_.hidden(), branch)}}}});
}

std::vector<Step> deepseek4_feed_forward(ModelBuilder& model, const Layer& layer) {
  model.leave_unused(layer.named("exp_probs_b_vl.bias"));  // routes the tokens of images
  return balanced_feed_forward(model, layer, layer.norm("ffn_norm"), branch);
}

}  // namespace spillway
