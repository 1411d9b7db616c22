// Gemma 4: Gemma 3 with wider heads in the layers that see everything, normalised values, and a
// scale after each layer. The small models give each layer an embedding of its own, and their last
// layers reuse earlier keys and values. The large ones use keys as values, and one has experts.
#include <cmath>

#include "model/architectures/architectures.hpp"

namespace spillway {

using enum Activation;

namespace {

constexpr uint32_t gemma4_period = 6;

// layer_inputs = (norm(project(residual) / sqrt(hidden)) + embedding * sqrt(width)) / sqrt(2)
void add_layer_inputs(ModelBuilder& model, uint32_t width) {
  const Hyperparameters& sizes = model.sizes();
  const uint64_t all = uint64_t{width} * sizes.layers;
  const float root = std::sqrt(static_cast<float>(width));
  model.add_to_prologue(
      Embed{model.matrix("per_layer_token_embd.weight", model.vocabulary(), all), layer_inputs});
  model.add_to_prologue(
      Linear{Plain{residual}, {model.project("per_layer_model_proj", sizes.hidden, all, up)}});
  model.add_to_prologue(Blend{.out = layer_inputs,
                              .in = up,
                              .columns = all,
                              .group = width,
                              .factor = model.vector("per_layer_proj_norm.weight", width, 1 / root),
                              .epsilon = sizes.epsilon * static_cast<float>(sizes.hidden),
                              .addend = layer_inputs,
                              .scale = root / std::sqrt(2.0F)});
}

// For each of the last layers, the latest layer of its kind before them.
std::optional<uint32_t> lender_of(ModelBuilder& model, const Layer& layer) {
  constexpr std::string_view shared_key = "attention.shared_kv_layers";
  const uint32_t shared = model.keys().count(shared_key, model.sizes().layers - 1);
  const uint32_t owners = model.sizes().layers - shared;
  if (layer.index() < owners) return std::nullopt;
  for (uint32_t i = owners; i-- > 0;) {
    if (Layer(model, i).window(gemma4_period) == layer.window(gemma4_period)) return i;
  }
  model.keys().reject(shared_key, shared, "low enough that each kind of layer has keys of its own");
}

Attention gemma4_attention(ModelBuilder& model, const Layer& layer) {
  const ArchitectureKeys& keys = model.keys();
  const uint32_t window = layer.window(gemma4_period);
  Rotary rotary = model.sizes().rotary;
  uint32_t size = model.sizes().head_size;
  if (window != 0) {
    size = read_head_size(keys, "_swa", size);
    rotary = {read_rotary_pairs(keys, "rope.dimension_count_swa", size),
              keys.positive("rope.freq_base_swa", 10000)};
  }
  Attention attention = layer.attention(rotary, size);
  attention.window = window;
  attention.scale = 1;
  attention.borrows_from = lender_of(model, layer);
  layer.normalize_heads(attention);
  return attention;
}

void add_gemma4_attention(ModelBuilder& model, const Layer& layer) {
  const Attention attention = gemma4_attention(model, layer);
  const uint64_t queries = uint64_t{attention.heads} * attention.head_size;
  const uint64_t keys = uint64_t{attention.kv_heads} * attention.head_size;
  Linear in{layer.norm("attn_norm"), {layer.project("attn_q", layer.hidden(), queries, query)}};
  std::vector<Step> steps;
  if (attention.borrows_from) {
    for (const char* name : {"attn_k.weight", "attn_v.weight", "attn_k_norm.weight"}) {
      model.leave_unused(layer.named(name));
    }
    steps = {in};
  } else {
    in.projections.push_back(layer.project("attn_k", layer.hidden(), keys, key));
    if (layer.has("attn_v.weight")) {
      in.projections.push_back(layer.project("attn_v", layer.hidden(), keys, value));
    }
    steps = {in, Blend{.out = value,
                       .in = in.projections.back().out,
                       .columns = keys,
                       .group = attention.head_size,
                       .epsilon = attention.epsilon}};
  }
  steps.insert(steps.end(), {attention, layer.attention_output(attention, branch),
                             layer.post_norm("post_attention_norm", residual, branch, residual)});
  layer.add_attention(std::move(steps));
}

// branch = geglu(residual), or else norm(geglu(residual)) + norm(experts(residual))
std::vector<Step> gemma4_feed_forward(const ModelBuilder& model, const Layer& layer) {
  const Layer::GatedUnit unit = layer.dense_unit(SPW_CURVE_GELU);
  const Linear in = layer.gate_and_up(unit, layer.norm("ffn_norm"));
  if (!layer.has("ffn_gate_inp.weight")) return {in, layer.down(unit, branch)};

  // These two come first, or they would pass for their matrices' scales.
  const float shrink = 1 / std::sqrt(static_cast<float>(layer.hidden()));
  const VectorId router_norm = layer.vector("ffn_gate_inp.scale", layer.hidden(), shrink);
  const VectorId factors =
      layer.vector("ffn_down_exps.scale", model.keys().size("expert_count", SPW_MOST_EXPERTS));
  Experts experts = layer.experts(layer.norm("pre_ffw_norm_2"));
  std::get<RmsNorm>(experts.router.input).factor = router_norm;
  experts.factors = factors;
  experts.curve = SPW_CURVE_GELU;
  experts.out = side;
  return {in, experts, layer.down(unit, branch),
          layer.post_norm("post_ffw_norm_1", branch, branch, {}),
          layer.post_norm("post_ffw_norm_2", branch, side, branch)};
}

}  // namespace

void describe_gemma4(ModelBuilder& model) {
  model.require_window();
  const uint32_t hidden = model.sizes().hidden;
  model.add_to_prologue(Blend{.columns = hidden, .scale = std::sqrt(static_cast<float>(hidden))});
  const uint32_t own = model.keys().count("embedding_length_per_layer_input", most_width);
  if (own != 0) add_layer_inputs(model, own);

  for (const Layer& layer : layers_of(model)) {
    add_gemma4_attention(model, layer);
    std::vector<Step> steps = gemma4_feed_forward(model, layer);
    steps.emplace_back(layer.post_norm("post_ffw_norm", residual, branch, residual));
    if (own != 0) {
      const Glu mixed{gate, layer_inputs, SPW_CURVE_GELU, uint64_t{layer.index()} * own};
      steps.insert(steps.end(),
                   {Linear{Plain{residual}, {layer.project("inp_gate", hidden, own, gate)}},
                    Linear{mixed, {layer.project("proj", own, hidden, branch)}},
                    layer.post_norm("post_norm", residual, branch, residual)});
    }
    if (layer.has("layer_output_scale.weight")) {
      std::get<Blend>(steps.back()).stored_scale = layer.vector("layer_output_scale.weight", 1);
    }
    layer.add_feed_forward(std::move(steps));
  }
}

}  // namespace spillway
