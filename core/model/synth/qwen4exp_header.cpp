// qwen4exp: DeltaNet and block-sparse attention over several residual streams, and a table of
// n-grams.
#include "base/error.hpp"
#include "model/synth/header_draft.hpp"
#include "spillway/plugin.hpp"

namespace spillway {

namespace {

constexpr uint32_t ngram_size = 3;

int64_t prime_above(int64_t number) {
  for (int64_t candidate = number + 1;; ++candidate) {
    int64_t divisor = 2;
    while (divisor * divisor <= candidate && candidate % divisor != 0) ++divisor;
    if (divisor * divisor > candidate) return candidate;
  }
}

class Qwen4Header {
 public:
  explicit Qwen4Header(HeaderDraft& draft) : draft_(draft) {}

  void add_all() {
    set_keys();
    add_ngram_table();
    for (uint32_t layer = 0; layer < shape_.layers; ++layer) {
      draft_.enter(layer);
      if (layer == ngram_layer_) add_ngram_gate();
      add_mixer("hc_attn", true);
      if (shape_.is_recurrent(layer)) {
        add_delta_net();
      } else {
        add_attention();
      }
      add_mixer("hc_ffn", true);
      draft_.add_experts();
      draft_.add_vector("ffn_gate_inp_shexp.weight", shape_.hidden);
      draft_.add_gated_unit("_shexp", shape_.feed_forward);
    }
    draft_.enter({});
    add_mixer("output_hc", false);
  }

 private:
  struct Part {
    std::string stem;
    uint64_t rows;
  };

  void set_keys() {
    const int64_t pairs = shape_.head_size / 8;
    draft_.set("rope.dimension_count", 2 * pairs);
    draft_.set("rope.dimension_sections",
               Metadata::Integers{(pairs + 2) / 3, (pairs + 1) / 3, pairs / 3, 0});
    draft_.set("expert_shared_feed_forward_length", shape_.feed_forward);
    draft_.set("ssm.conv_kernel", SynthShape::taps);
    draft_.set("ssm.state_size", recurrence_.size);
    draft_.set("ssm.group_count", recurrence_.key_heads);
    draft_.set("ssm.time_step_rank", recurrence_.heads);
    draft_.set("ssm.inner_size", recurrence_.heads * recurrence_.size);
    draft_.set("full_attention_interval", SynthShape::attention_interval);
    draft_.set("attention.recurrent_layers",
               by_layer(shape_.layers, [&](uint32_t i) { return shape_.is_recurrent(i); }));
    draft_.set("attention.compress_ratios", by_layer(shape_.layers, [&](uint32_t i) {
                 return shape_.is_recurrent(i) ? 0 : shape_.indexer.pool;
               }));
    draft_.set("hyper_connection.count", SynthShape::streams);
    draft_.set("hyper_connection.low_rank", shape_.mixer_rank);
  }

  // Each head has a prime number of rows.
  void add_ngram_table() {
    const auto [heads, least_rows] = shape_.ngrams;
    Metadata::Integers offsets;
    Metadata::Integers sizes;
    int64_t rows = 0;
    for (uint32_t head = 0; head < heads; ++head) {
      offsets.push_back(rows);
      rows += sizes.emplace_back(prime_above(sizes.empty() ? least_rows : sizes.back()));
    }
    draft_.set("ple.layers", Metadata::Integers{ngram_layer_});
    draft_.set("ple.ngram_size", ngram_size);
    draft_.set("ple.heads_per_ngram", heads / (ngram_size - 1));
    draft_.set("ple.conv_kernel", SynthShape::taps);
    draft_.set("ple.eos_token_id", synth_end_token);
    draft_.set("ple.layer_multipliers",
               Metadata::Integers{23'703'573'157'769, 20'109'073'645'365, 8'052'911'324'071});
    draft_.set("ple.head_offsets", std::move(offsets));
    draft_.set("ple.head_vocab_sizes", std::move(sizes));
    draft_.set("embedding_length_per_layer_input", shape_.hidden / heads);
    draft_.add_matrix(ngram_table_stem, spw::round_up(rows, 128), shape_.hidden / heads);
  }

  void add_ngram_gate() {
    draft_.add_matrix("ple_key", streams_width_, shape_.hidden);
    draft_.add_matrix("ple_value", shape_.hidden, shape_.hidden);
    for (const char* part : {"key", "query", "conv"}) {
      draft_.add_vector(fmt::format("ple_norm_{}.weight", part), streams_width_);
    }
    draft_.add("ple_conv1d.weight", draft_.mix().is_published() ? SPW_TYPE_F32 : SPW_TYPE_F16,
               streams_width_, SynthShape::taps);
  }

  // The converter joins two matrices that share their input. The published files are older.
  void add_pair(std::string_view joined, const Part& first, const Part& second, uint64_t columns) {
    if (!draft_.mix().is_published()) {
      return draft_.add_matrix(joined, first.rows + second.rows, columns);
    }
    for (const Part& part : {first, second}) draft_.add_matrix(part.stem, part.rows, columns);
  }

  void add_mixer(const std::string& stem, bool injects) {
    draft_.add_vector(stem + "_norm.weight", streams_width_);
    const Part down{stem + "_down", shape_.mixer_rank};
    if (injects) {
      add_pair(stem + "_down_inject", down, {stem + "_inject", SynthShape::streams},
               streams_width_);
    } else {
      draft_.add_matrix(down.stem, down.rows, streams_width_);
    }
    draft_.add_matrix(stem + "_up", streams_width_, shape_.mixer_rank);
  }

  void add_delta_net() {
    const auto [heads, key_heads, size] = recurrence_;
    const uint64_t values = uint64_t{heads} * size;
    const uint64_t channels = uint64_t{2} * key_heads * size + values;
    add_pair("attn_qkv_gate", {"attn_qkv", channels}, {"attn_gate", values}, shape_.hidden);
    add_pair("ssm_beta_alpha", {"ssm_beta", heads}, {"ssm_alpha", heads}, shape_.hidden);
    draft_.add("ssm_conv1d.weight", SPW_TYPE_F32, channels, SynthShape::taps);
    draft_.add_vector("ssm_dt.bias", heads);
    draft_.add_vector("ssm_a", heads);
    draft_.add_vector("ssm_norm.weight", size);
    draft_.add_matrix("ssm_out", shape_.hidden, values);
  }

  void add_attention() {
    const uint64_t queries = uint64_t{shape_.heads} * shape_.head_size;
    const uint64_t keys = uint64_t{shape_.kv_heads} * shape_.head_size;
    const SynthShape::Indexer& indexer = shape_.indexer;
    draft_.add_matrix("attn_q", 2 * queries, shape_.hidden);  // with their gates
    draft_.add_matrix("attn_k", keys, shape_.hidden);
    draft_.add_matrix("attn_v", keys, shape_.hidden);
    draft_.add_vector("attn_q_norm.weight", shape_.head_size);
    draft_.add_vector("attn_k_norm.weight", shape_.head_size);
    draft_.add_matrix("indexer.q_proj", uint64_t{indexer.heads} * indexer.size, shape_.hidden);
    draft_.add_matrix("indexer.k_proj", indexer.size, shape_.hidden);
    draft_.add_vector("indexer.q_norm.weight", indexer.size);
    draft_.add_vector("indexer.k_norm.weight", indexer.size);
    draft_.add_matrix("attn_output", shape_.hidden, queries);
  }

  HeaderDraft& draft_;
  const SynthShape& shape_ = draft_.shape();
  SynthShape::Recurrence recurrence_ = shape_.recurrence;
  uint64_t streams_width_ = uint64_t{SynthShape::streams} * shape_.hidden;
  uint32_t ngram_layer_ = shape_.layers > 1 ? 1 : 0;
};

}  // namespace

void draft_qwen4exp(HeaderDraft& draft) { Qwen4Header(draft).add_all(); }

}  // namespace spillway
