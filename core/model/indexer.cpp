#include "model/indexer.hpp"

namespace spillway {

Indexer indexer_sizes(ModelBuilder& model, const Layer& layer, uint32_t pool,
                      const Rotary& rotary) {
  const ArchitectureKeys& keys = model.keys();
  Indexer indexer{
      .selection = {layer.index(), keys.size("attention.indexer.top_k", most_budget), pool},
      .heads = keys.size("attention.indexer.head_count", most_heads),
      .head_size = keys.size("attention.indexer.key_length", most_head_size),
      .rotary_halves = rotary.halves,
      .rotary_gain = rotary.gain};
  if (indexer.selection.budget % pool != 0) {
    keys.reject("attention.indexer.top_k", indexer.selection.budget,
                fmt::format("a multiple of the {} tokens in a block", pool));
  }
  if (indexer.head_size % 2 != 0 || indexer.head_size < 2 * rotary.pairs) {
    keys.reject("attention.indexer.key_length", indexer.head_size,
                "even, and at least rope.dimension_count");
  }
  if (rotary.pairs > 0) indexer.frequencies = model.frequencies(rotary);
  return indexer;
}

}  // namespace spillway
