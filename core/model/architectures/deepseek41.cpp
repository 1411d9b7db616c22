// DeepSeek V4.1: V4, where a few layers make entries, of one or two tokens, and a few more choose
// among them, for the layers that follow. The streams are read as the block before says, and some
// layers add to them from tables of n-grams (Engram).
#include <algorithm>

#include "model/architectures/architectures.hpp"
#include "model/compressed_layer.hpp"
#include "model/hyper_connections.hpp"
#include "model/indexer.hpp"
#include "model/ngram_table.hpp"

namespace spillway {

using enum Activation;

namespace {

constexpr std::string_view entry_sources = "attention.kv_source_layers";
constexpr std::string_view index_sources = "attention.indexer.source_layers";
constexpr std::string_view candidate_source = "attention.indexer.candidate_source_layer";

class SharedEntries {
 public:
  explicit SharedEntries(ModelBuilder& model) : model_(model), keys_(model.keys()) {}

  std::vector<Step> attention(const Layer& layer) {
    CompressedLayer own(model_, layer);
    own.attention.raw_queries = true;
    const uint32_t pool = own.attention.pool;
    if (pool == 0) return own.steps({});
    std::vector<Step> steps;
    if (is_listed(entry_sources, layer)) {
      steps = make_entries(layer, own);
      source_ = {layer.index(), pool};
      selection_.reset();
    }
    if (source_.pool != pool) lacks(entry_sources, layer);
    if (source_.layer != layer.index()) own.attention.entries_from = source_.layer;
    if (is_listed(index_sources, layer)) steps.emplace_back(index(layer, own));
    if (!selection_) lacks(index_sources, layer);
    own.attention.selection = selection_;
    return own.steps(steps);
  }

 private:
  bool is_listed(std::string_view key, const Layer& layer) const {
    return std::ranges::count(keys_.list(key, 0), layer.index()) > 0;
  }

  [[noreturn]] void lacks(std::string_view key, const Layer& layer) const {
    keys_.reject(key, fmt::format("without a source for layer {}", layer.index()),
                 "one with the same compress ratio");
  }

  // The index key is a projection of the entry, and so a pool in which only the last token counts.
  std::vector<Step> make_entries(const Layer& layer, CompressedLayer& own) {
    const uint64_t pool = own.attention.pool;
    const uint32_t size = own.attention.head_size;
    Compressor entries = own.compressor("attn_compressor_norm.weight", size, false);
    entries.gated = pool > 1;
    entries.bias = model_.constant(std::vector<float>(pool * size));
    entries.out = side;
    own.project("attn_compressor_kv", size, pool_values);
    if (entries.gated) own.project("attn_compressor_gate", size, pool_gates);

    Compressor keys = own.compressor("indexer.k_norm.weight", own.index_size(), true);
    std::vector<float> only_the_last((pool - 1) * keys.size, -1e30F);
    only_the_last.resize(pool * keys.size);
    keys.gated = false;
    keys.bias = model_.constant(std::move(only_the_last));
    return {entries,
            Linear{Plain{side}, {layer.project("indexer.attn_k", size, keys.size, index_key)}},
            keys};
  }

  EntryIndexer index(const Layer& layer, CompressedLayer& own) {
    EntryIndexer indexer = own.index(selection);
    indexer.keys_from = own.attention.entries_from;
    selection_ = indexer.selection;
    const int64_t picker = keys_.find<int64_t>(candidate_source).value_or(-1);
    if (picker < 0 || layer.index() < picker) return indexer;
    if (layer.index() == picker) candidate_pool_ = indexer.pool;
    if (candidate_pool_ != indexer.pool) lacks(candidate_source, layer);
    constexpr std::string_view count = "attention.indexer.candidate_top_k_blocks";
    const Candidates blocks{static_cast<uint32_t>(picker), keys_.size(count, most_budget),
                            keys_.size("attention.indexer.candidate_block_size", most_budget)};
    if (uint64_t{blocks.count - 1} * blocks.size < indexer.selection.budget) {
      keys_.reject(count, blocks.count, "more than are needed to hold top_k entries");
    }
    indexer.candidates = blocks;
    return indexer;
  }

  struct Source {
    uint32_t layer = 0;
    uint32_t pool = 0;
  };

  ModelBuilder& model_;
  const ArchitectureKeys& keys_;
  Source source_;
  std::optional<Selection> selection_;
  uint32_t candidate_pool_ = 0;
};

class Engrams {
 public:
  explicit Engrams(ModelBuilder& model)
      : model_(model),
        layers_(
            model.keys().find<Metadata::Integers>("ple.layers").value_or(Metadata::Integers{})) {
    if (layers_.empty()) return;
    const ArchitectureKeys& keys = model.keys();
    NgramHash hash = read_ngram_hash(model, layers_.size());
    const Metadata::Integers map = keys.list("engram.token_map", model.vocabulary());
    hash.token_map.assign(map.begin(), map.end());
    hash.boundary = static_cast<int32_t>(
        keys.count("engram.pad_token_id", static_cast<int64_t>(model.vocabulary()) - 1));
    features_ = look_up_ngrams(model, hash) / layers_.size();
  }

  // What comes before that layer. The n-grams give each stream a key, and all one value.
  std::vector<Step> before(uint32_t index) const {
    const auto place = std::ranges::find(layers_, index);
    if (place == layers_.end() || index >= model_.sizes().layers) return {};
    const Layer layer(model_, index);
    const uint64_t hidden = layer.hidden();
    const uint64_t width = model_.streams() * hidden;
    const float epsilon = model_.sizes().epsilon;
    model_.split(layer.named("engram_kv"), features_,
                 {{layer.named("engram_key"), width}, {layer.named("engram_value"), hidden}});
    return {Blend{.out = side,
                  .in = layer_inputs,
                  .columns = features_,
                  .in_column = (place - layers_.begin()) * features_},
            Linear{Plain{side},
                   {layer.project("engram_key", features_, width, key),
                    layer.project("engram_value", features_, hidden, value)}},
            Blend{key, key, width, hidden, layer.vector("engram_gate.weight", width), epsilon},
            Blend{normed, streams, width, hidden, model_.ones(hidden), epsilon},
            MatchStreams{},
            Blend{.out = streams, .in = key, .columns = width, .addend = streams}};
  }

 private:
  ModelBuilder& model_;
  Metadata::Integers layers_;
  uint64_t features_ = 0;  // of one layer
};

}  // namespace

void describe_deepseek41(ModelBuilder& model) {
  model.begin_streams();
  SharedEntries entries(model);
  const Engrams engrams(model);
  // The first block reads the first stream.
  std::vector<Step> first = engrams.before(0);
  if (!first.empty()) first.emplace_back(Blend{residual, streams, model.sizes().hidden});
  for (const Layer& layer : layers_of(model)) {
    layer.add_attention(
        joined({std::exchange(first, {}),
                before_streams(model, layer.named("hc_attn"), entries.attention(layer), {})}));
    const std::vector<Step> feed_forward = deepseek4_feed_forward(model, layer);
    layer.add_feed_forward(before_streams(model, layer.named("hc_ffn"), feed_forward,
                                          engrams.before(layer.index() + 1)));
  }
}

}  // namespace spillway
