// A router must choose evenly, and afresh for each random token, or a cache of experts would be
// flattered. A share c of the residual's energy that tokens have in common makes the experts' loads
// vary by about 2 sqrt(c). So the experts, which differ from token to token, write nearly all of
// the residual, and attention's averages and the biases very little.
#include "model/synth/spreads.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "model/synth/random_weights.hpp"

namespace spillway {

namespace {

// Each layer adds this share to the residual's energy. A router that is applied one layer early
// then finds about 70% of its choices, as in trained models.
constexpr float experts_share = 0.14F;
constexpr float attention_share = 0.01F;
// A recurrent layer's values have a mean, so its output is much the same for every token.
constexpr float recurrence_share = 0.001F;
constexpr float shared_expert_share = 0.01F;
constexpr uint32_t last_growing_layer = 96;  // deeper models would overflow 16-bit scales
// The mean square of a gated unit, over inputs of size 1.
constexpr float unit_energy = 0.5F;
// Drowns the 1 that the clamped curve adds, where there is no bias to cancel it.
constexpr float clamped_up_size = 3;

// By the ends of their names.
constexpr auto fixed_spreads = std::to_array<std::pair<std::string_view, Spread>>({
    {"per_layer_token_embd.weight", {0.5F}},
    {"token_embd.weight", {1}},
    {"ffn_gate_inp.bias", {0.02F}},
    {"exp_probs_b.bias", {0.001F}},  // beside the gaps between the highest sigmoids
    // Cancels the 1 that the clamped curve adds, which would give every expert's output a mean.
    {"ffn_up_exps.bias", {0.1F, -1}},
    {"ssm_a", {0.3F, -1}},  // always negative, so that a memory fades
    {"ssm_dt.bias", {0.3F, -3}},
    {"ple_conv1d.weight", {0.05F}},  // the SiLU of anything larger has a mean
    {"_scale.weight", {0.1F, 0.3F}},
    // A mixer's gates halve the streams.
    {"hc_attn_norm.weight", {0.6F, 2}},
    {"hc_ffn_norm.weight", {0.6F, 2}},
    {"output_hc_norm.weight", {0.6F, 2}},
});

Spread routed_spread(const SynthShape& shape, std::string_view name, uint32_t layer, Spread usual) {
  for (const auto& [end, spread] : fixed_spreads) {
    if (name.ends_with(end)) return spread;
  }
  const SynthShape::Routing routing = shape.routing.value();
  const auto has = [&](std::string_view part) { return name.find(part) != std::string_view::npos; };
  const float energy = std::pow(1 + experts_share + attention_share,
                                static_cast<float>(std::min(layer, last_growing_layer)));
  Spread spread = name.ends_with(".bias") ? Spread{0.05F} : usual;
  const bool unbiased_clamped = shape.architecture == "minimax-m3";
  const float inner_energy =
      unit_energy * (unbiased_clamped ? 1 + clamped_up_size * clamped_up_size : 1);
  if (unbiased_clamped && has("ffn_up")) {
    spread.deviation *= clamped_up_size;
  } else if ((has("attn_output") && !has("attn_output_a")) || has("ssm_out")) {
    spread.deviation *=
        std::sqrt(energy * (shape.is_recurrent(layer) ? recurrence_share : attention_share));
  } else if (has("ffn_down_exps")) {
    // The average of k unrelated outputs has a k-th of their energy.
    spread.deviation *=
        std::sqrt(energy * experts_share * static_cast<float>(routing.chosen) / inner_energy) /
        routing.scale;
  } else if (has("ffn_down")) {
    spread.deviation *=
        std::sqrt(energy * (has("shexp") ? shared_expert_share : experts_share) / inner_energy);
  }
  return spread;
}

}  // namespace

Spread spread_for(const SynthShape& shape, const Tensor& tensor, uint32_t layer) {
  // A matrix keeps the size of its input. Norms and biases vary enough to matter.
  const bool matrix = tensor.rows > 1 || tensor.name.ends_with("ffn_gate_inp_shexp.weight");
  const bool norm =
      tensor.name.find("norm") != std::string::npos && tensor.name.ends_with(".weight");
  const Spread usual = {matrix ? 1 / std::sqrt(static_cast<float>(tensor.columns)) : 0.3F,
                        norm ? 1.0F : 0.0F};
  return shape.routing ? routed_spread(shape, tensor.name, layer, usual) : usual;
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
