// DeepSeek V2 and V3, and Kimi K2: latent attention, and experts that may be chosen by groups.
// DeepSeek V3.2 and GLM-5 attend only to the tokens that an indexer chooses.
#include "model/architectures/architectures.hpp"
#include "model/balanced_experts.hpp"
#include "model/latent_layers.hpp"

namespace spillway {

using enum Activation;

namespace {

// The converter did not always write V3's groups, and its answers depend on them.
void restore_v3_groups(const ModelBuilder& model, std::vector<Step>& steps) {
  if (model.keys().find<int64_t>("expert_group_count") || model.vocabulary() != 129280) return;
  for (Step& step : steps) {
    auto* experts = std::get_if<Experts>(&step);
    if (experts == nullptr || experts->count != 256 || !experts->sigmoid) continue;
    experts->groups = 8;
    experts->groups_used = 4;
  }
}

// Where the file does not say, only a sigmoid's experts have a bias.
void add_deepseek_feed_forward(ModelBuilder& model, const Layer& layer) {
  std::vector<Step> steps = balanced_feed_forward(model, layer, layer.norm("ffn_norm"), residual,
                                                  {.sigmoid = layer.has("exp_probs_b.bias")});
  restore_v3_groups(model, steps);
  layer.add_feed_forward(std::move(steps));
}

}  // namespace

void describe_deepseek2(ModelBuilder& model) {
  LatentLayers attention(model);
  for (const Layer& layer : layers_of(model)) {
    layer.add_attention(attention.dense(layer, residual));
    add_deepseek_feed_forward(model, layer);
  }
}

void describe_deepseek32(ModelBuilder& model) {
  LatentLayers attention(model);
  for (const Layer& layer : layers_of(model)) {
    layer.add_attention(attention.sparse(layer, residual, {.rotary_halves = true}));
    add_deepseek_feed_forward(model, layer);
  }
}

void describe_glm_dsa(ModelBuilder& model) {
  // GLM-5.2 brought both this context and shared indexers. Its first files do not list them.
  const bool shares = model.sizes().context >= 1 << 20;
  LatentLayers attention(model);
  for (const Layer& layer : layers_of(model)) {
    const bool chooses = !shares || layer.index() < 2 || layer.index() % 4 == 2;
    layer.add_attention(attention.sparse(layer, residual, {.chooses = chooses}));
    layer.add_feed_forward(balanced_feed_forward(model, layer, layer.norm("ffn_norm"), residual));
  }
}

}  // namespace spillway
