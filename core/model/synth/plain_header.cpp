// llama, qwen2, qwen3, qwen3moe and gpt-oss.
#include "model/synth/header_draft.hpp"

namespace spillway {

namespace {

void set_plain_keys(HeaderDraft& draft) {
  const SynthShape& shape = draft.shape();
  draft.set("feed_forward_length", shape.feed_forward);
  if (shape.linear_scaling != 0) {
    draft.set("rope.scaling.type", std::string("linear"));
    draft.set("rope.scaling.factor", shape.linear_scaling);
  }
  if (!shape.routing) {
    draft.set("vocab_size", shape.vocabulary);
    draft.set("rope.dimension_count", shape.head_size);
  }
}

void add_plain_attention(HeaderDraft& draft) {
  const SynthShape& shape = draft.shape();
  const uint64_t queries = uint64_t{shape.heads} * shape.head_size;
  const uint64_t keys = uint64_t{shape.kv_heads} * shape.head_size;
  const bool biases = shape.biases != SynthShape::Biases::none;
  draft.add_vector("attn_norm.weight", shape.hidden);
  draft.add_matrix("attn_q", queries, shape.hidden, biases);
  draft.add_matrix("attn_k", keys, shape.hidden, biases);
  draft.add_matrix("attn_v", keys, shape.hidden, biases);
  if (shape.architecture.starts_with("qwen3")) {
    draft.add_vector("attn_q_norm.weight", shape.head_size);
    draft.add_vector("attn_k_norm.weight", shape.head_size);
  }
  if (shape.is_gpt_oss()) draft.add_vector("attn_sinks.weight", shape.heads);
  draft.add_matrix("attn_output", shape.hidden, queries, shape.all_biases());
}

}  // namespace

void draft_plain(HeaderDraft& draft) {
  const SynthShape& shape = draft.shape();
  set_plain_keys(draft);
  for (uint32_t layer = 0; layer < shape.layers; ++layer) {
    draft.enter(layer);
    add_plain_attention(draft);
    draft.add_vector(shape.is_gpt_oss() ? "post_attention_norm.weight" : "ffn_norm.weight",
                     shape.hidden);
    if (shape.routing) {
      draft.add_experts();
    } else {
      draft.add_gated_unit("", shape.feed_forward);
    }
  }
  draft.enter({});
  draft.add_vector("output_norm.weight", shape.hidden);
}

}  // namespace spillway
