#include "model/model.hpp"

namespace spillway {

namespace {

std::optional<uint32_t> lender_of(const Step& step) {
  if (const auto* attention = std::get_if<Attention>(&step)) return attention->borrows_from;
  const auto* latent = std::get_if<LatentAttention>(&step);
  if (latent == nullptr || !latent->selection) return std::nullopt;
  return latent->selection->layer;
}

}  // namespace

void Model::skip_borrowers(std::vector<bool>& skipped) const {
  std::vector<bool> lacks_attention(layers);
  for (size_t index = 0; index < skipped.size(); ++index) {
    for (const Step& step : blocks[index].steps) {
      const std::optional<uint32_t> lender = lender_of(step);
      if (lender && lacks_attention[*lender]) skipped[index] = true;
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
