#pragma once

#include "model/layer.hpp"

namespace spillway {

// DeepSeek's feed-forward, which others took over: a few dense layers, and then shared experts
// beside routed ones. Those with a sigmoid are chosen with a bias that balances their load. It adds
// to `out` only if that is the residual.
std::vector<Step> balanced_feed_forward(ModelBuilder& model, const Layer& layer,
                                        const RmsNorm& input, Activation out,
                                        bool sigmoid_by_default = true);

}  // namespace spillway
