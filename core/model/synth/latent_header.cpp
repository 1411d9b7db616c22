// The architectures with latent attention (MLA). glm-dsa is deepseek2 with an indexer, and
// glm5-next adds KDA layers and several residual streams.
#include <algorithm>

#include "base/error.hpp"
#include "model/synth/header_draft.hpp"

namespace spillway {

namespace {

class LatentHeader {
 public:
  explicit LatentHeader(HeaderDraft& draft) : draft_(draft) {}

  void add_all() {
    set_keys();
    if (is_hybrid_) set_hybrid_keys();
    for (uint32_t layer = 0; layer < shape_.blocks(); ++layer) {
      draft_.enter(layer);
      const bool drafts = layer >= shape_.layers;
      if (is_hybrid_ && !drafts) draft_.add_stream_mixers();
      draft_.add_vector("attn_norm.weight", hidden_);
      if (shape_.is_recurrent(layer)) {
        add_kda();
      } else {
        add_attention();
        if (has_indexer(layer)) add_indexer();
      }
      draft_.add_balanced_feed_forward(true);
      if (!drafts) continue;
      draft_.add_head_input();
      draft_.add_vector("nextn.shared_head_norm.weight", hidden_);
    }
    draft_.enter({});
    draft_.add_vector("output_norm.weight", hidden_);
  }

 private:
  // From GLM-5.2 on, most layers of glm-dsa take an earlier layer's choice.
  bool has_indexer(uint32_t layer) const {
    return indexer_.heads > 0 &&
           (is_hybrid_ || layer < 2 || layer % 4 == 2 || layer >= shape_.layers);
  }

  void set_keys() {
    draft_.set("feed_forward_length", shape_.feed_forward);
    draft_.set("vocab_size", shape_.vocabulary);
    draft_.set("attention.q_lora_rank", latent_.query_rank);
    draft_.set("attention.kv_lora_rank", latent_.rank);
    draft_.set("attention.key_length", latent_.rank + latent_.rotated);
    draft_.set("attention.value_length", latent_.rank);
    draft_.set("attention.key_length_mla", shape_.head_size + latent_.rotated);
    draft_.set("attention.value_length_mla", latent_.value_size);
    draft_.set("rope.dimension_count", latent_.rotated);
    draft_.set("leading_dense_block_count", std::min(routing_.dense_layers, shape_.layers));
    draft_.set("expert_shared_count", 1);
    draft_.set("expert_gating_func", gating_by_sigmoid);
    draft_.set("expert_weights_norm", true);
    draft_.set("expert_weights_scale", double{routing_.scale});
    draft_.set("expert_group_count", routing_.groups);
    draft_.set("expert_group_used_count", (routing_.groups + 1) / 2);
    if (shape_.yarn_scaling != 0) draft_.set("rope.scaling.yarn_log_multiplier", 0.1);
    if (indexer_.heads == 0) return;
    draft_.set("attention.indexer.types",
               by_layer(shape_.layers, [&](uint32_t i) { return has_indexer(i); }));
  }

  void set_hybrid_keys() {
    draft_.set("attention.head_count_kv",
               by_layer(shape_.blocks(), [&](uint32_t i) { return !shape_.is_recurrent(i); }));
    draft_.set("attention.layer_norm_epsilon", 1e-6);
    draft_.set("attention.indexer.kpool", indexer_.pool);
    draft_.set("attention.indexer.kpool_select_tail", true);
    draft_.set("ssm.conv_kernel", SynthShape::taps);
    draft_.set("kda.head_dim", shape_.recurrence.size);
    draft_.set("kda.gate_lower_bound", -5.0);
    draft_.set_stream_keys();
  }

  void add_kda() {
    const uint64_t size = shape_.recurrence.size;
    const uint64_t width = heads_ * size;
    for (const char part : {'q', 'k', 'v'}) {
      draft_.add_matrix(fmt::format("attn_{}", part), width, hidden_);
      draft_.add(fmt::format("ssm_conv1d_{}.weight", part), SPW_TYPE_F32, width, SynthShape::taps);
    }
    for (const char part : {'f', 'g'}) {
      draft_.add_matrix(fmt::format("ssm_{}_a", part), size, hidden_);
      draft_.add_matrix(fmt::format("ssm_{}_b", part), width, size);
    }
    draft_.add_matrix("ssm_beta", heads_, hidden_);
    draft_.add_vector("ssm_dt.bias", width);
    draft_.add_vector("ssm_a", heads_);
    draft_.add_vector("ssm_norm.weight", size);
    draft_.add_matrix("attn_output", hidden_, width);
  }

  void add_attention() {
    const auto [query_rank, rank, rotated, value_size] = latent_;
    draft_.add_matrix("attn_q_a", query_rank, hidden_);
    draft_.add_vector("attn_q_a_norm.weight", query_rank);
    draft_.add_matrix("attn_q_b", heads_ * (shape_.head_size + rotated), query_rank);
    draft_.add_matrix("attn_kv_a_mqa", rank + rotated, hidden_);
    draft_.add_vector("attn_kv_a_norm.weight", rank);
    draft_.add_matrix("attn_k_b", heads_ * rank, shape_.head_size);
    draft_.add_matrix("attn_v_b", heads_ * value_size, rank);
    draft_.add_matrix("attn_output", hidden_, heads_ * value_size);
  }

  void add_indexer() {
    const uint64_t size = indexer_.size;
    draft_.add_matrix("indexer.attn_q_b", indexer_.heads * size, latent_.query_rank);
    draft_.add_matrix("indexer.attn_k", size, hidden_);
    draft_.add_vector("indexer.k_norm.weight", size);
    draft_.add_vector("indexer.k_norm.bias", size);
    draft_.add("indexer.proj.weight", SPW_TYPE_F32, indexer_.heads, hidden_);
    if (!is_hybrid_) return;
    draft_.add_exact("indexer_compressor_gate", size, hidden_);
    draft_.add("indexer_compressor_ape.weight", SPW_TYPE_F32, indexer_.pool, size);
  }

  HeaderDraft& draft_;
  const SynthShape& shape_ = draft_.shape();
  SynthShape::Routing routing_ = shape_.routing.value();
  SynthShape::Latent latent_ = shape_.latent;
  SynthShape::Indexer indexer_ = shape_.indexer;
  uint64_t hidden_ = shape_.hidden;
  uint64_t heads_ = shape_.heads;
  bool is_hybrid_ = shape_.recurrence.size > 0;
};

}  // namespace

void draft_latent(HeaderDraft& draft) { LatentHeader(draft).add_all(); }

}  // namespace spillway
