// The parts of Qwen3.5 that its successors keep. Each ends in `out`, which it adds to if that is
// the residual.
#pragma once

#include "model/layer.hpp"

namespace spillway {

bool is_recurrent(const ModelBuilder& model, const Layer& layer);
std::vector<Step> qwen_recurrence(ModelBuilder& model, const Layer& layer,
                                  const Linear::Input& input, Activation out, bool sigmoid_gate);
Attention qwen_attention(const ModelBuilder& model, const Layer& layer);
// It overwrites `branch`.
std::vector<Step> qwen_mixture(const ModelBuilder& model, const Layer& layer,
                               const Linear::Input& input, Activation out);

}  // namespace spillway
