#include "model/balanced_experts.hpp"

namespace spillway {

std::vector<Step> balanced_feed_forward(ModelBuilder& model, const Layer& layer,
                                        const RmsNorm& input, Activation out,
                                        bool sigmoid_by_default) {
  const ArchitectureKeys& keys = model.keys();
  const float routed_limit = keys.limit_in(layer.index(), "swiglu_clamp_exp").value_or(0);
  const float limit = keys.limit_in(layer.index(), "swiglu_clamp_shexp").value_or(routed_limit);
  if (layer.index() < keys.count("leading_dense_block_count", model.sizes().layers)) {
    Layer::GatedUnit unit = layer.dense_unit();
    unit.limit = limit;
    return {layer.gate_and_up(unit, input), layer.down(unit, out)};
  }
  const uint32_t shared_count = keys.size("expert_shared_count", SPW_MOST_EXPERTS);
  const Layer::GatedUnit shared{shared_count * layer.expert_width(), "_shexp", SPW_CURVE_SILU,
                                limit};
  const Linear in = layer.gate_and_up(shared, input);
  Experts experts = layer.experts(input);
  // Its defaults are not the others'.
  if (keys.find<int64_t>("expert_gating_func").value_or(0) == 0)
    experts.sigmoid = sigmoid_by_default;
  experts.normalize = keys.find<bool>("expert_weights_norm").value_or(false);
  if (experts.sigmoid || layer.has("exp_probs_b.bias")) {
    experts.choice_bias = layer.vector("exp_probs_b.bias", experts.count);
  }
  experts.limit = routed_limit;
  experts.out = out;
  Linear down = layer.down(shared, out);
  down.projections[0].accumulate = true;
  return {in, experts, down};
}

}  // namespace spillway
