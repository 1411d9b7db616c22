// A router must choose evenly, and afresh for each random token, or a cache of experts would be
// flattered. A share c of the residual's energy that tokens have in common makes the experts' loads
// vary by about 2 sqrt(c). So the experts, which differ from token to token, write nearly all of
// the residual, and attention's averages and the biases very little.
#include "model/synth/spreads.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "model/synth/random_weights.hpp"

namespace spillway {

namespace {

// Each layer adds this share to the residual's energy. A router that is applied one layer early
// then finds about 70% of its choices, as in trained models.
constexpr float experts_share = 0.14F;
constexpr float attention_share = 0.01F;
constexpr uint32_t last_growing_layer = 96;  // deeper models would overflow 16-bit scales
// The mean square of a gated unit, over inputs of size 1.
constexpr float unit_energy = 0.5F;

Spread routed_spread(const SynthShape::Routing& routing, std::string_view name, uint32_t layer,
                     Spread usual) {
  if (name == "token_embd.weight") return {1};
  if (name.ends_with("ffn_gate_inp.bias")) return {0.02F};
  // Cancels the 1 that the clamped curve adds, which would give every expert's output a mean.
  if (name.ends_with("ffn_up_exps.bias")) return {0.1F, -1};

  const float energy = std::pow(1 + experts_share + attention_share,
                                static_cast<float>(std::min(layer, last_growing_layer)));
  Spread spread = name.ends_with(".bias") ? Spread{0.05F} : usual;
  if (name.find("attn_output") != std::string_view::npos) {
    spread.deviation *= std::sqrt(energy * attention_share);
  } else if (name.find("ffn_down_exps") != std::string_view::npos) {
    // The average of k unrelated outputs has a k-th of their energy.
    spread.deviation *=
        std::sqrt(energy * experts_share * static_cast<float>(routing.chosen) / unit_energy);
  }
  return spread;
}

}  // namespace

Spread spread_for(const SynthShape& shape, const Tensor& tensor, uint32_t layer) {
  // A matrix keeps the size of its input. Norms and biases vary enough to matter.
  const Spread usual = {tensor.rows == 1 ? 0.3F : 1 / std::sqrt(static_cast<float>(tensor.columns)),
                        tensor.name.ends_with("norm.weight") ? 1.0F : 0.0F};
  return shape.routing ? routed_spread(*shape.routing, tensor.name, layer, usual) : usual;
}

// A score has no mean to raise, but one that varies more is more often among the highest. As in
// trained models, a few experts lead and the tail is flat. No gain exceeds 1, or one expert would
// take all of a token's weight.
std::vector<float> router_gains(uint64_t experts, double skew, uint64_t seed) {
  constexpr double most_lead = 16;
  std::vector<uint64_t> ranked(experts);
  std::iota(ranked.begin(), ranked.end(), 0);
  std::ranges::sort(ranked, {}, [&](uint64_t expert) { return derive_seed(seed, expert); });
  const auto gain = [&](uint64_t rank) {
    const double lead = skew * static_cast<double>(experts) / 8 / static_cast<double>(rank + 1);
    return std::min(1 + lead * lead, most_lead);
  };
  std::vector<float> gains(experts);
  for (uint64_t rank = 0; rank < experts; ++rank) {
    gains[ranked[rank]] = static_cast<float>(gain(rank) / gain(0));
  }
  return gains;
}

}  // namespace spillway
