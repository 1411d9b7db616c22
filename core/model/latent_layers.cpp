#include "model/latent_layers.hpp"

#include <cmath>

#include "model/indexer.hpp"

namespace spillway {

using enum Activation;

LatentLayers::LatentLayers(ModelBuilder& model)
    : model_(model), query_rank_(model.keys().count("attention.q_lora_rank", most_width)) {
  const ArchitectureKeys& keys = model.keys();
  const Hyperparameters& sizes = model.sizes();
  sizes_ = {.heads = keys.size("attention.head_count", most_heads),
            .query_size = sizes.head_size,
            .latent_size = keys.size("attention.kv_lora_rank", most_head_size),
            .rotary_size = 2 * sizes.rotary.pairs,
            .scale = sizes.score_gain / std::sqrt(static_cast<float>(sizes.head_size)),
            .rotary_gain = sizes.rotary.gain,
            .epsilon = sizes.epsilon};
  if (sizes_.latent_size % 2 != 0)
    keys.reject("attention.kv_lora_rank", sizes_.latent_size, "even");
  if (sizes.rotary.pairs > 0) sizes_.frequencies = model.frequencies(sizes.rotary);
}

std::vector<Step> LatentLayers::dense(const Layer& layer, Activation out) {
  const auto [first, second] = project(layer);
  if (second.projections.empty()) return joined({{first}, attend(layer, out, {})});
  return joined({{first, second}, attend(layer, out, {})});
}

std::vector<Step> LatentLayers::sparse(const Layer& layer, Activation out,
                                       const Sparsity& sparsity) {
  const ArchitectureKeys& keys = model_.keys();
  constexpr std::string_view types = "attention.indexer.types";
  const bool chooses =
      model_.is_head() || (keys.find<Metadata::Integers>(types)
                               ? keys.list(types, model_.sizes().layers)[layer.index()] != 0
                               : sparsity.chooses);
  keys.size("attention.q_lora_rank", most_width);
  Projections projections = project(layer);
  if (chooses) {
    const Indexer indexer = index(layer, sparsity, projections);
    last_choice_ = indexer.selection;
    return joined(
        {{projections.first, projections.second, indexer}, attend(layer, out, last_choice_)});
  }
  if (!last_choice_) keys.reject(types, false, fmt::format("true for layer {}", layer.index()));
  // Some files have them all the same.
  for (const char* name : {"indexer.attn_q_b.weight", "indexer.attn_k.weight",
                           "indexer.proj.weight", "indexer.k_norm.weight", "indexer.k_norm.bias"}) {
    model_.leave_unused(layer.named(name));
  }
  return joined({{projections.first, projections.second}, attend(layer, out, last_choice_)});
}

LatentLayers::Projections LatentLayers::project(const Layer& layer) {
  const uint64_t queries = uint64_t{sizes_.heads} * sizes_.query_size;
  const uint64_t hidden = layer.hidden();
  Linear first{
      layer.norm("attn_norm"),
      {query_rank_ > 0 ? layer.project("attn_q_a", hidden, query_rank_, low_rank)
                       : layer.project("attn_q", hidden, queries, query),
       layer.project("attn_kv_a_mqa", hidden, sizes_.latent_size + sizes_.rotary_size, latent)}};
  if (query_rank_ == 0) return {first, {}};
  return {first,
          {RmsNorm{low_rank, layer.vector("attn_q_a_norm.weight", query_rank_), sizes_.epsilon},
           {layer.project("attn_q_b", query_rank_, queries, query)}}};
}

Indexer LatentLayers::index(const Layer& layer, const Sparsity& sparsity,
                            Projections& projections) {
  Indexer indexer = indexer_sizes(model_, layer, sparsity.pool, model_.sizes().rotary);
  const uint64_t size = indexer.head_size;
  indexer.weighted = true;
  indexer.rotary_halves = sparsity.rotary_halves;
  indexer.key_factor = layer.vector("indexer.k_norm.weight", size);
  indexer.key_bias = layer.vector("indexer.k_norm.bias", size);
  indexer.epsilon =
      static_cast<float>(model_.keys().positive_or("attention.layer_norm_epsilon", 1e-6));
  projections.second.projections.push_back(
      layer.project("indexer.attn_q_b", query_rank_, indexer.heads * size, index_query));
  std::vector<Projection>& first = projections.first.projections;
  first.push_back(layer.project("indexer.attn_k", layer.hidden(), size, index_key));
  first.push_back(layer.project("indexer.proj", layer.hidden(), indexer.heads, index_weights));
  if (sparsity.pool == 1) return indexer;
  first.push_back(layer.project("indexer_compressor_gate", layer.hidden(), size, index_gates));
  indexer.pool_bias =
      model_.small_matrix(layer.named("indexer_compressor_ape.weight"), sparsity.pool, size);
  return indexer;
}

std::vector<Step> LatentLayers::attend(const Layer& layer, Activation out,
                                       std::optional<Selection> selection) {
  if (!layer.has("attn_k_b.weight") && layer.has("attn_kv_b.weight")) {
    refuse(
        "{} has attn_kv_b in place of attn_k_b and attn_v_b, as files from before April 2025 do. "
        "Use a newer file, or convert the model again.",
        model_.files().metadata.origin());
  }
  model_.leave_unused(layer.named("attn_kv_b.weight"));  // the same weights again
  LatentAttention attention = sizes_;
  attention.norm = layer.vector("attn_kv_a_norm.weight", sizes_.latent_size);
  attention.selection = selection;
  const ArchitectureKeys& keys = model_.keys();
  const uint64_t heads = sizes_.heads;
  const uint64_t values = heads * keys.size("attention.value_length_mla", most_head_size,
                                            keys.find<int64_t>("attention.value_length"));
  const TensorId key_matrices =
      model_.matrix(layer.named("attn_k_b.weight"), heads * sizes_.latent_size,
                    sizes_.query_size - sizes_.rotary_size);
  const TensorId value_matrices =
      model_.matrix(layer.named("attn_v_b.weight"), values, sizes_.latent_size);
  return {Linear{Heads{query, sizes_.heads, sizes_.query_size}, {{key_matrices, absorbed}}},
          attention,
          Linear{Heads{absorbed, sizes_.heads, sizes_.latent_size}, {{value_matrices, attended}}},
          Linear{Plain{attended}, {layer.project("attn_output", values, layer.hidden(), out)}}};
}

}  // namespace spillway
