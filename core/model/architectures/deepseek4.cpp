// DeepSeek V4: all heads attend to one vector of each token in a short window, and to compressed
// ones for the rest: the best of those for 4 tokens, or all of those for 128. Its first layers
// route by the token's number.
#include <bit>

#include "model/architectures/architectures.hpp"
#include "model/balanced_experts.hpp"
#include "model/hyper_connections.hpp"
#include "model/indexer.hpp"
#include "spillway/compressed_operations.h"

namespace spillway {

using enum Activation;

namespace {

constexpr uint32_t indexed_pool = 4;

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

class Deepseek4Attention {
 public:
  Deepseek4Attention(ModelBuilder& model, const Layer& layer)
      : model_(model),
        keys_(model.keys()),
        layer_(layer),
        rank_(keys_.size("attention.q_lora_rank", most_width)),
        rotary_(rotary_of(model, pool_of(model, layer))),
        attention_{.heads = keys_.size("attention.head_count", most_heads),
                   .head_size = model.sizes().head_size,
                   .window = keys_.size("attention.sliding_window", most_context),
                   .pool = pool_of(model, layer),
                   .frequencies = model.frequencies(rotary_),
                   .norm = layer.vector("attn_kv_a_norm.weight", attention_.head_size),
                   .sinks = layer.vector("attn_sinks.weight", attention_.heads),
                   .epsilon = model.sizes().epsilon},
        from_input_{layer.norm("attn_norm"),
                    {layer.project("attn_q_a", layer.hidden(), rank_, low_rank),
                     layer.project("attn_kv", layer.hidden(), attention_.head_size, latent)}},
        from_low_rank_{
            RmsNorm{low_rank, layer.vector("attn_q_a_norm.weight", rank_), attention_.epsilon},
            {layer.project("attn_q_b", rank_, width(), query)}} {}

  std::vector<Step> steps() && {
    std::vector<Step> far;
    if (attention_.pool > 0) far.emplace_back(compress("attn", attention_.head_size, false));
    if (attention_.pool == indexed_pool) far = joined({far, index()});
    return joined({{from_input_, from_low_rank_}, far, {attention_}, output()});
  }

 private:
  uint64_t width() const { return uint64_t{attention_.heads} * attention_.head_size; }

  Compressor compress(const std::string& owner, uint32_t size, bool for_index) {
    const std::string stem = owner + "_compressor_";
    Compressor compressor{.for_index = for_index,
                          .size = size,
                          .pool = attention_.pool,
                          .overlaps = attention_.pool == indexed_pool,
                          .frequencies = attention_.frequencies,
                          .norm = layer_.vector(stem + "norm.weight", size),
                          .epsilon = attention_.epsilon};
    const uint64_t columns = compressor.width();
    compressor.bias =
        model_.small_matrix(layer_.named(stem + "ape.weight"), compressor.pool, columns);
    from_input_.projections.push_back(
        layer_.project(stem + "kv", layer_.hidden(), columns, for_index ? index_key : pool_values));
    from_input_.projections.push_back(layer_.project(stem + "gate", layer_.hidden(), columns,
                                                     for_index ? index_gates : pool_gates));
    return compressor;
  }

  std::vector<Step> index() {
    Indexer sizes = indexer_sizes(model_, layer_, 1, rotary_);
    sizes.selection.in = own_selection;
    attention_.selection = sizes.selection;
    from_input_.projections.push_back(
        layer_.project("indexer.proj", layer_.hidden(), sizes.heads, index_weights));
    from_low_rank_.projections.push_back(layer_.project(
        "indexer.attn_q_b", rank_, uint64_t{sizes.heads} * sizes.head_size, index_query));
    return {compress("indexer", sizes.head_size, true),
            EntryIndexer{sizes.selection, indexed_pool, sizes.heads, sizes.head_size,
                         attention_.frequencies}};
  }

  // Each group of heads has a narrow projection of its own.
  std::vector<Step> output() {
    constexpr std::string_view key = "attention.output_group_count";
    const uint32_t groups = keys_.size(key, attention_.heads);
    if (width() % groups != 0) keys_.reject(key, groups, "a divisor of the heads' width");
    const uint64_t rows = uint64_t{groups} * keys_.size("attention.output_lora_rank", most_width);
    const auto columns = static_cast<uint32_t>(width() / groups);
    const TensorId narrow = model_.matrix(layer_.named("attn_output_a.weight"), rows, columns);
    return {
        Linear{Heads{attended, groups, columns}, {{narrow, absorbed}}},
        Linear{Plain{absorbed}, {layer_.project("attn_output_b", rows, layer_.hidden(), branch)}}};
  }

  ModelBuilder& model_;
  const ArchitectureKeys& keys_;
  const Layer& layer_;
  uint32_t rank_;
  Rotary rotary_;
  CompressedAttention attention_;
  Linear from_input_;
  Linear from_low_rank_;
};

}  // namespace

void describe_deepseek4(ModelBuilder& model) {
  model.begin_streams();
  model.set_hidden_state(Model::HiddenState::streams);
  for (const Layer& layer : layers_of(model)) {
    layer.add_attention(
        within_streams(model, layer.named("hc_attn"), Deepseek4Attention(model, layer).steps()));
    model.leave_unused(layer.named("exp_probs_b_vl.bias"));  // routes the tokens of images
    layer.add_feed_forward(
        within_streams(model, layer.named("hc_ffn"),
                       balanced_feed_forward(model, layer, layer.norm("ffn_norm"), branch)));
  }
  model.end_streams(weighted_sum_of_streams(model, "output_hc"), false);
}

}  // namespace spillway
