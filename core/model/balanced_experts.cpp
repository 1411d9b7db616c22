#include "model/balanced_experts.hpp"

namespace spillway {

Experts balanced_experts(ModelBuilder& model, const Layer& layer, const RmsNorm& input,
                         const BalancedKind& kind) {
  const ArchitectureKeys& keys = model.keys();
  Experts experts = layer.experts(input);
  if (keys.find<int64_t>("expert_gating_func").value_or(0) == 0) experts.sigmoid = kind.sigmoid;
  experts.normalize = keys.find<bool>("expert_weights_norm").value_or(kind.normalize);
  experts.curve = kind.curve;
  experts.limit = keys.limit_in(layer.index(), "swiglu_clamp_exp").value_or(0);
  if (layer.index() < keys.count("hash_layer_count", model.sizes().layers)) {
    experts.choices_by_token =
        model.choice_table(layer.named("ffn_gate_tid2eid.weight"), experts.chosen, experts.count);
    model.leave_unused(layer.named("exp_probs_b.bias"));  // it could only sway a choice
  } else if (experts.sigmoid || experts.root_softplus || layer.has("exp_probs_b.bias")) {
    experts.choice_bias = layer.vector("exp_probs_b.bias", experts.count);
  }
  return experts;
}

std::vector<Step> balanced_feed_forward(ModelBuilder& model, const Layer& layer,
                                        const RmsNorm& input, Activation out, BalancedKind kind) {
  const ArchitectureKeys& keys = model.keys();
  const float limit = keys.limit_in(layer.index(), "swiglu_clamp_shexp")
                          .value_or(keys.limit_in(layer.index(), "swiglu_clamp_exp").value_or(0));
  if (layer.index() < keys.count("leading_dense_block_count", model.sizes().layers)) {
    Layer::GatedUnit unit = layer.dense_unit(kind.curve);
    unit.limit = limit;
    return {layer.gate_and_up(unit, input), layer.down(unit, out)};
  }
  const uint32_t shared_count = keys.size("expert_shared_count", SPW_MOST_EXPERTS);
  const Layer::GatedUnit shared{shared_count * layer.expert_width(), "_shexp", kind.curve, limit};
  const Linear in = layer.gate_and_up(shared, input);
  kind.normalize = false;
  Experts experts = balanced_experts(model, layer, input, kind);
  experts.out = out;
  Linear down = layer.down(shared, out);
  down.projections[0].accumulate = true;
  return {in, experts, down};
}

}  // namespace spillway
