#include "model/model.hpp"

namespace spillway {

void Model::skip_borrowers(std::vector<bool>& skipped) const {
  std::vector<bool> lacks_cache(layers);
  for (size_t index = 0; index < skipped.size(); ++index) {
    for (const Step& step : blocks[index].steps) {
      const auto* attention = std::get_if<Attention>(&step);
      if (attention == nullptr) continue;
      if (attention->borrows_from && lacks_cache[*attention->borrows_from]) skipped[index] = true;
      lacks_cache[blocks[index].layer] = skipped[index];
    }
  }
}

void Model::remove_blocks(std::vector<bool> skipped) {
  skip_borrowers(skipped);
  size_t index = 0;
  std::erase_if(blocks, [&](const Block&) { return skipped[index++]; });
}

}  // namespace spillway
