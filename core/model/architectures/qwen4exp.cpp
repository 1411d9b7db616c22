// Qwen3.8-Flash-Next: Qwen3.5's mixture on a gated residual of several streams, with block-sparse
// attention, and a table of hashed n-grams that one layer adds to the streams.
#include "model/architectures/architectures.hpp"
#include "model/architectures/qwen35.hpp"
#include "model/indexer.hpp"
#include "model/ngram_table.hpp"
#include "spillway/sparse_operations.h"

namespace spillway {

using enum Activation;

namespace {

class Qwen4 {
 public:
  explicit Qwen4(ModelBuilder& model)
      : model_(model),
        keys_(model.keys()),
        hidden_(model.sizes().hidden),
        count_(model.begin_streams()),
        width_(uint64_t{count_} * hidden_) {}

  void describe() {
    const auto with_ngrams =
        keys_.find<Metadata::Integers>("ple.layers").value_or(Metadata::Integers{});
    if (with_ngrams.size() > 1) keys_.unsupported("several n-gram tables", "ple.layers", "a list");
    const WriteStreams add_branch{.in = branch, .gates = {{mixes, 0, count_}}};
    const WriteStreams add_side{.in = side, .gates = add_branch.gates};
    for (const Layer& layer : layers_of(model_)) {
      const bool has_ngrams = !with_ngrams.empty() && with_ngrams[0] == layer.index();
      layer.add_attention(joined({has_ngrams ? add_ngrams(layer) : std::vector<Step>{},
                                  read(layer.named("hc_attn"), true),
                                  token_mixer(layer),
                                  {add_branch}}));
      layer.add_feed_forward(joined({read(layer.named("hc_ffn"), true),
                                     qwen_mixture(model_, layer, Plain{residual}, side),
                                     {add_side}}));
    }
    model_.set_hidden_state(Model::HiddenState::streams);
    model_.end_streams(
        read(model_.is_head() ? model_.in_head("nextn.hc_head") : "output_hc", false), true);
  }

 private:
  Blend norm_each(const std::string& stem, Activation out, Activation in, float scale = 1) {
    return {.out = out,
            .in = in,
            .columns = width_,
            .group = hidden_,
            .factor = model_.vector(stem + ".weight", width_, scale),
            .epsilon = model_.sizes().epsilon};
  }

  // Both projections and the mean divide by the number of streams, so the norm does it for them.
  std::vector<Step> read(const std::string& stem, bool writes_back) {
    const uint32_t rank = keys_.size("hyper_connection.low_rank", most_width);
    const Blend norm = norm_each(stem + "_norm", normed, streams, 1 / static_cast<float>(count_));
    model_.split(stem + "_down_inject", width_,
                 {{stem + "_down", rank}, {stem + "_inject", count_}});
    Linear down{Plain{normed}, {model_.project(stem + "_down", width_, rank, low_rank)}};
    if (writes_back)
      down.projections.push_back(model_.project(stem + "_inject", width_, count_, mixes));
    return {norm, down, Linear{Glu{low_rank}, {model_.project(stem + "_up", rank, width_, side)}},
            ReadStreams{.in = normed, .gates = {{side, 0, width_}}}};
  }

  std::vector<Step> token_mixer(const Layer& layer) {
    if (is_recurrent(model_, layer)) {
      return qwen_recurrence(model_, layer, Plain{residual}, branch, true);
    }
    const uint32_t block =
        keys_.size_in(layer.index(), "attention.compress_ratios", SPW_MOST_POOLED);
    Indexer indexer = indexer_sizes(model_, layer, block, model_.sizes().rotary);
    const uint64_t size = indexer.head_size;
    indexer.query_norm = layer.vector("indexer.q_norm.weight", size);
    indexer.pool_norm = layer.vector("indexer.k_norm.weight", size);
    indexer.epsilon = model_.sizes().epsilon;

    Attention attention = qwen_attention(model_, layer);
    attention.selection = indexer.selection;
    Linear in = layer.query_key_value(attention, Plain{residual});
    in.projections.push_back(
        layer.project("indexer.q_proj", hidden_, indexer.heads * size, index_query));
    in.projections.push_back(layer.project("indexer.k_proj", hidden_, size, index_key));
    return {in, indexer, attention, layer.attention_output(attention, branch)};
  }

  // The n-grams give each stream a key and all one value, which is then also smoothed over time.
  std::vector<Step> add_ngrams(const Layer& layer) {
    NgramHash hash = read_ngram_hash(model_, 1);
    hash.boundary = static_cast<int32_t>(keys_.list("ple.eos_token_id", 1)[0]);
    hash.boundary_hides = true;
    const uint64_t features = look_up_ngrams(model_, hash);
    const uint32_t taps = keys_.size("ple.conv_kernel", 8);
    if (taps < 2) keys_.reject("ple.conv_kernel", taps, "from 2 to 8");
    return {Linear{Plain{layer_inputs},
                   {layer.project("ple_key", features, width_, key),
                    layer.project("ple_value", features, hidden_, value)}},
            norm_each(layer.named("ple_norm_key"), key, key),
            norm_each(layer.named("ple_norm_query"), normed, streams),
            MatchStreams{},
            norm_each(layer.named("ple_norm_conv"), normed, key),
            Blend{.out = streams, .in = key, .columns = width_, .addend = streams},
            Convolution{.taps = model_.small_matrix(layer.named("ple_conv1d.weight"), width_, taps),
                        .tap_count = taps,
                        .dilation = hash.longest}};
  }

  ModelBuilder& model_;
  const ArchitectureKeys& keys_;
  uint32_t hidden_;
  uint32_t count_;  // of the streams
  uint64_t width_;  // of them all
};

}  // namespace

void describe_qwen4exp(ModelBuilder& model) { Qwen4(model).describe(); }

}  // namespace spillway
