// minimax-m2, and minimax-m3, which adds a shared expert and, after its dense layers, an indexer of
// blocks.
#include <algorithm>

#include "model/synth/header_draft.hpp"

namespace spillway {

namespace {

void set_m3_keys(HeaderDraft& draft) {
  const SynthShape& shape = draft.shape();
  const SynthShape::Routing routing = shape.routing.value();
  draft.set("leading_dense_block_count", std::min(routing.dense_layers, shape.layers));
  draft.set("expert_shared_count", 1);
  draft.set("expert_weights_norm", true);
  draft.set("expert_weights_scale", double{routing.scale});
  draft.set("attention.indexer.block_size", shape.indexer.pool);
  draft.set("attention.indexer.local_blocks", 1);
  draft.set("attention.indexer.types",
            by_layer(shape.layers, [&](uint32_t i) { return !shape.is_dense(i); }));
}

void add_block_indexer(HeaderDraft& draft) {
  const SynthShape& shape = draft.shape();
  const uint64_t size = shape.indexer.size;
  draft.add_exact("indexer.q_proj", shape.indexer.heads * size, shape.hidden);
  draft.add_exact("indexer.k_proj", size, shape.hidden);
  draft.add_vector("indexer.q_norm.weight", size);
  draft.add_vector("indexer.k_norm.weight", size);
}

}  // namespace

void draft_minimax(HeaderDraft& draft) {
  const SynthShape& shape = draft.shape();
  const bool is_m3 = shape.indexer.heads != 0;
  const uint64_t queries = uint64_t{shape.heads} * shape.head_size;
  const uint64_t keys = uint64_t{shape.kv_heads} * shape.head_size;
  draft.set("feed_forward_length", shape.feed_forward);
  draft.set("expert_gating_func", gating_by_sigmoid);
  if (is_m3) set_m3_keys(draft);
  for (uint32_t layer = 0; layer < shape.layers; ++layer) {
    draft.enter(layer);
    draft.add_vector("attn_norm.weight", shape.hidden);
    draft.add_matrix("attn_q", queries, shape.hidden);
    draft.add_matrix("attn_k", keys, shape.hidden);
    draft.add_matrix("attn_v", keys, shape.hidden);
    draft.add_vector("attn_q_norm.weight", is_m3 ? shape.head_size : queries);
    draft.add_vector("attn_k_norm.weight", is_m3 ? shape.head_size : keys);
    if (is_m3 && !shape.is_dense(layer)) add_block_indexer(draft);
    draft.add_matrix("attn_output", shape.hidden, queries);
    draft.add_balanced_feed_forward(is_m3);
  }
  draft.enter({});
  draft.add_vector("output_norm.weight", shape.hidden);
}

}  // namespace spillway
