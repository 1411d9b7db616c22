// Ministral 3 and Devstral 2: Llama, with queries that grow beyond the length of its first
// training.
#include <cmath>

#include "model/architectures/architectures.hpp"

namespace spillway {

void describe_mistral3(ModelBuilder& model) {
  const ArchitectureKeys& keys = model.keys();
  Rotary rotary = model.sizes().rotary;
  rotary.halves = model.files().rows_as_trained;
  // transformers' mscale_all_dim, which takes back YaRN's gain unless that is stated.
  if (rotary.yarn && keys.positive_or("rope.scaling.yarn_attn_factor", 0) < 1) {
    const double taken_back = keys.positive_or("rope.scaling.yarn_log_multiplier", 0);
    rotary.gain /= static_cast<float>(1 + 0.1 * taken_back * std::log(rotary.yarn->factor));
  }
  const auto growth = static_cast<float>(keys.positive_or("attention.temperature_scale", 0));
  const uint32_t period =
      growth == 0 ? 0 : keys.size("rope.scaling.original_context_length", most_context);
  for (const Layer& layer : layers_of(model)) {
    Attention attention = layer.attention(rotary);
    attention.query_growth = growth;
    attention.growth_period = period;
    layer.add_plain_attention(attention);
    layer.add_swiglu(layer.norm("ffn_norm"));
  }
}

}  // namespace spillway
