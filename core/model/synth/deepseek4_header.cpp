// deepseek4: attention over a window and compressed keys, within several residual streams.
#include <algorithm>

#include "base/error.hpp"
#include "model/file_checks.hpp"
#include "model/synth/header_draft.hpp"

namespace spillway {

namespace {

class Deepseek4Header {
 public:
  explicit Deepseek4Header(HeaderDraft& draft) : draft_(draft) {}

  void add_all() {
    set_keys();
    for (uint32_t layer = 0; layer < shape_.layers; ++layer) {
      draft_.enter(layer);
      draft_.add_stream_mixers();
      add_attention();
      if (pool_of(layer) != 0) add_compressor("attn", shape_.head_size, pool_of(layer));
      if (pool_of(layer) == shape_.indexer.pool) add_indexer();
      add_feed_forward(layer);
    }
    draft_.enter({});
    draft_.add_exact("output_hc_fn", SynthShape::streams, SynthShape::streams * hidden_);
    draft_.add_vector("output_hc_base.weight", SynthShape::streams);
    draft_.add_vector("output_hc_scale.weight", 1);
    draft_.add_vector("output_norm.weight", hidden_);
  }

 private:
  // Two layers have only their window. Then small and large pools take turns.
  uint32_t pool_of(uint32_t layer) const {
    if (layer < 2) return 0;
    return layer % 2 == 0 ? shape_.indexer.pool : 128;
  }

  void set_keys() {
    draft_.set("attention.q_lora_rank", ranks_.query);
    draft_.set("attention.output_lora_rank", ranks_.output);
    draft_.set("attention.output_group_count", ranks_.output_groups);
    draft_.set("attention.compress_ratios",
               by_layer(shape_.layers, [&](uint32_t i) { return pool_of(i); }));
    draft_.set("attention.compress_rope_freq_base", 1.6e5);
    draft_.set("expert_shared_count", 1);
    draft_.set("expert_gating_func", gating_by_root_softplus);
    draft_.set("expert_weights_norm", true);
    draft_.set("expert_weights_scale", double{routing_.scale});
    draft_.set("hash_layer_count", std::min(routing_.hashed_layers, shape_.layers));
    draft_.set("embedding_length_out", SynthShape::streams * shape_.hidden);
    draft_.set_stream_keys();
  }

  void add_attention() {
    const uint64_t width = uint64_t{shape_.heads} * shape_.head_size;
    const uint64_t narrowed = uint64_t{ranks_.output_groups} * ranks_.output;
    draft_.add_vector("attn_norm.weight", hidden_);
    draft_.add_matrix("attn_q_a", ranks_.query, hidden_);
    draft_.add_vector("attn_q_a_norm.weight", ranks_.query);
    draft_.add_matrix("attn_q_b", width, ranks_.query);
    draft_.add_matrix("attn_kv", shape_.head_size, hidden_);
    draft_.add_vector("attn_kv_a_norm.weight", shape_.head_size);
    draft_.add_vector("attn_sinks.weight", shape_.heads);
    draft_.add_matrix("attn_output_a", narrowed, width / ranks_.output_groups);
    draft_.add_matrix("attn_output_b", hidden_, narrowed);
  }

  // The small pools overlap.
  void add_compressor(const std::string& owner, uint64_t size, uint32_t pool) {
    const uint64_t width = pool == shape_.indexer.pool ? 2 * size : size;
    draft_.add_matrix(owner + "_compressor_kv", width, hidden_);
    draft_.add_matrix(owner + "_compressor_gate", width, hidden_);
    draft_.add_exact(owner + "_compressor_ape", pool, width);
    draft_.add_vector(owner + "_compressor_norm.weight", size);
  }

  void add_indexer() {
    const SynthShape::Indexer& indexer = shape_.indexer;
    draft_.add_matrix("indexer.attn_q_b", uint64_t{indexer.heads} * indexer.size, ranks_.query);
    draft_.add_exact("indexer.proj", indexer.heads, hidden_);
    add_compressor("indexer", indexer.size, indexer.pool);
  }

  void add_feed_forward(uint32_t layer) {
    draft_.add_vector("ffn_norm.weight", hidden_);
    if (layer < routing_.hashed_layers) {
      draft_.add(choice_table_name, gguf_i32, shape_.vocabulary, routing_.chosen);
    } else {
      draft_.add_vector("exp_probs_b.bias", routing_.experts);
    }
    draft_.add_experts(draft_.mix().is_published() ? SPW_TYPE_F16 : SPW_TYPE_F32);
    draft_.add_gated_unit("_shexp", routing_.width);
  }

  HeaderDraft& draft_;
  const SynthShape& shape_ = draft_.shape();
  SynthShape::Routing routing_ = shape_.routing.value();
  SynthShape::LowRanks ranks_ = shape_.low_ranks;
  uint64_t hidden_ = shape_.hidden;
};

}  // namespace

void draft_deepseek4(HeaderDraft& draft) { Deepseek4Header(draft).add_all(); }

}  // namespace spillway
