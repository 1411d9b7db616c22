// mimo2, laid out as V2.5 is: one matrix for queries, keys and values, and dense draft heads.
#include "model/synth/header_draft.hpp"

namespace spillway {

namespace {

bool has_window(const SynthShape& shape, uint32_t layer) {
  return layer >= shape.layers || (layer != 0 && layer % 6 != 5);
}

uint32_t kv_heads_in(const SynthShape& shape, uint32_t layer) {
  return has_window(shape, layer) ? 2 * shape.kv_heads : shape.kv_heads;
}

void set_mimo2_keys(HeaderDraft& draft) {
  const SynthShape& shape = draft.shape();
  draft.set("feed_forward_length", shape.feed_forward);
  draft.set("attention.head_count_kv",
            by_layer(shape.blocks(), [&](uint32_t i) { return kv_heads_in(shape, i); }));
  draft.set("attention.sliding_window_pattern",
            by_layer(shape.blocks(), [&](uint32_t i) { return has_window(shape, i); }));
  draft.set("attention.value_scale", 0.707);
  draft.set("rope.freq_base_swa", 1e4);
  draft.set("expert_gating_func", gating_by_sigmoid);
  draft.set("expert_group_count", 1);
  draft.set("expert_group_used_count", 1);
}

}  // namespace

void draft_mimo2(HeaderDraft& draft) {
  const SynthShape& shape = draft.shape();
  const uint64_t heads = shape.heads;
  set_mimo2_keys(draft);
  for (uint32_t layer = 0; layer < shape.blocks(); ++layer) {
    draft.enter(layer);
    const uint64_t kv_heads = kv_heads_in(shape, layer);
    draft.add_vector("attn_norm.weight", shape.hidden);
    draft.add_matrix("attn_qkv", (heads + kv_heads) * shape.head_size + kv_heads * shape.value_size,
                     shape.hidden);
    if (has_window(shape, layer)) draft.add_vector("attn_sinks.weight", heads);
    draft.add_matrix("attn_output", shape.hidden, heads * shape.value_size);
    if (layer < shape.layers) {
      draft.add_balanced_feed_forward(false);
      continue;
    }
    draft.add_vector("ffn_norm.weight", shape.hidden);
    draft.add_gated_unit("", shape.feed_forward);
    draft.add_head_input();
    draft.add_vector("layer_output_norm.weight", shape.hidden);
  }
  draft.enter({});
  draft.add_vector("output_norm.weight", shape.hidden);
}

}  // namespace spillway
