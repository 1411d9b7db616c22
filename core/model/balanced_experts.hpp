#pragma once

#include "model/layer.hpp"

namespace spillway {

// What an architecture takes for granted.
struct BalancedKind {
  bool sigmoid = true;    // unless the file says otherwise
  bool normalize = true;  // likewise
  int32_t curve = SPW_CURVE_SILU;
};

// Routed experts that are chosen with a bias that balances their load, or by the token's number.
Experts balanced_experts(ModelBuilder& model, const Layer& layer, const RmsNorm& input,
                         const BalancedKind& kind = {});

// DeepSeek's feed-forward, which others took over: a few dense layers, and then shared experts
// beside such routed ones, whose weights are normalised only if the file says so. It adds to `out`
// only if that is the residual.
std::vector<Step> balanced_feed_forward(ModelBuilder& model, const Layer& layer,
                                        const RmsNorm& input, Activation out,
                                        BalancedKind kind = {});

}  // namespace spillway
