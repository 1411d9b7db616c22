#include "model/model.hpp"

namespace spillway {

namespace {

template <class Chosen>
std::optional<uint32_t> layer_of(const std::optional<Chosen>& chosen) {
  return chosen ? std::optional(chosen->layer) : std::nullopt;
}

// The layers whose state or choice it reads, its own perhaps among them.
std::vector<std::optional<uint32_t>> lenders_of(const Step& step) {
  if (const auto* plain = std::get_if<Attention>(&step)) return {plain->borrows_from};
  if (const auto* latent = std::get_if<LatentAttention>(&step))
    return {layer_of(latent->selection)};
  if (const auto* compressed = std::get_if<CompressedAttention>(&step)) {
    return {compressed->entries_from, layer_of(compressed->selection)};
  }
  if (const auto* indexer = std::get_if<EntryIndexer>(&step)) {
    return {indexer->keys_from, layer_of(indexer->candidates)};
  }
  return {};
}

}  // namespace

void Model::skip_borrowers(std::vector<bool>& skipped) const {
  std::vector<bool> lacks_attention(layers);
  for (size_t index = 0; index < skipped.size(); ++index) {
    for (const Step& step : blocks[index].steps) {
      for (const std::optional<uint32_t>& lender : lenders_of(step)) {
        if (lender && lacks_attention[*lender]) skipped[index] = true;
      }
    }
    if (blocks[index].kind == Block::Kind::attention) {
      lacks_attention[blocks[index].layer] = skipped[index];
    }
  }
}

void Model::remove_blocks(std::vector<bool> skipped) {
  skip_borrowers(skipped);
  size_t index = 0;
  std::erase_if(blocks, [&](const Block&) { return skipped[index++]; });
}

}  // namespace spillway
