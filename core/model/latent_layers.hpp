#pragma once

#include "model/layer.hpp"

namespace spillway {

// Multi-head latent attention (MLA), layer by layer in order. Its steps end in `out`, which they
// add to if that is the residual.
class LatentLayers {
 public:
  explicit LatentLayers(ModelBuilder& model);

  std::vector<Step> dense(const Layer& layer, Activation out);
  // DeepSeek Sparse Attention (DSA). Unless the file says otherwise, a layer that does not
  // `choose` attends to the last choice made.
  struct Sparsity {
    uint32_t pool = 1;
    bool rotary_halves = false;
    bool chooses = true;
  };
  std::vector<Step> sparse(const Layer& layer, Activation out, const Sparsity& sparsity);

 private:
  // The projections from the block's input, and from the queries' low rank where there is one.
  struct Projections {
    Linear first;
    Linear second;
  };

  Projections project(const Layer& layer);
  Indexer index(const Layer& layer, const Sparsity& sparsity, Projections& projections);
  std::vector<Step> attend(const Layer& layer, Activation out, std::optional<Selection> selection);

  ModelBuilder& model_;
  LatentAttention sizes_;
  uint32_t query_rank_;
  std::optional<Selection> last_choice_;
};

}  // namespace spillway
