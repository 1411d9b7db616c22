// Granite's mixtures: Mixtral, with constants that scale the embedding, attention's scores, each
// block's result and the logits. Hyperparameters has folded the last two into the norms.
#include "model/architectures/architectures.hpp"

namespace spillway {

void describe_granitemoe(ModelBuilder& model) {
  // Granite's files use this key to switch RoPE off.
  if (!model.keys().find<bool>("rope.scaling.finetuned").value_or(true)) {
    model.keys().unsupported("attention without positions", "rope.scaling.finetuned", false);
  }
  const Hyperparameters& sizes = model.sizes();
  model.add_to_prologue(Blend{.columns = sizes.hidden, .scale = sizes.embedding_scale});
  describe_llama(model);
}

}  // namespace spillway
