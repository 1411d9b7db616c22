#include "model/layer.hpp"

#include <algorithm>
#include <cmath>

namespace spillway {

using enum Activation;

std::vector<Layer> layers_of(ModelBuilder& model) {
  if (model.is_head()) return {{model, model.sizes().layers}};
  std::vector<Layer> layers;
  for (uint32_t i = 0; i < model.sizes().layers; ++i) layers.emplace_back(model, i);
  return layers;
}

std::vector<Step> joined(std::initializer_list<std::vector<Step>> parts) {
  std::vector<Step> steps;
  for (const std::vector<Step>& part : parts) steps.insert(steps.end(), part.begin(), part.end());
  return steps;
}

uint32_t Layer::window(uint32_t period) const {
  constexpr std::string_view pattern = "attention.sliding_window_pattern";
  const ArchitectureKeys& keys = model_.keys();
  if (const auto flag = keys.listed(index_, pattern)) return *flag != 0 ? model_.sizes().window : 0;
  if (keys.find<int64_t>(pattern)) period = keys.count(pattern, most_layers);
  return period != 0 && (index_ + 1) % period == 0 ? 0 : model_.sizes().window;
}

VectorId Layer::vector(std::string_view name, uint64_t length, float scale) const {
  return model_.vector(named(name), length, scale);
}

Projection Layer::project(std::string_view stem, uint64_t columns, uint64_t rows,
                          Activation out) const {
  return model_.project(named(stem), columns, rows, out);
}

Blend Layer::post_norm(std::string_view stem, Activation out, Activation in,
                       std::optional<Activation> addend) const {
  const RmsNorm stored = norm(stem);
  return {.out = out,
          .in = in,
          .columns = hidden(),
          .group = hidden(),
          .factor = stored.factor,
          .epsilon = stored.epsilon,
          .addend = addend};
}

Attention Layer::attention(const Rotary& rotary, std::optional<uint32_t> head_size) const {
  const ArchitectureKeys& keys = model_.keys();
  const uint32_t heads = keys.size_in(index_, "attention.head_count", most_heads);
  const uint32_t kv_heads = keys.size_in(index_, "attention.head_count_kv", most_heads, heads);
  if (heads % kv_heads != 0) {
    keys.reject("attention.head_count_kv", kv_heads,
                fmt::format("a divisor of the {} heads", heads));
  }
  const uint32_t size = head_size.value_or(model_.sizes().head_size);
  return {.heads = heads,
          .kv_heads = kv_heads,
          .head_size = size,
          .scale = static_cast<float>(keys.positive_or("attention.scale", 1 / std::sqrt(size))),
          .frequencies = model_.frequencies(rotary),
          .rotary_halves = rotary.halves,
          .epsilon = model_.sizes().epsilon,
          .rotary_gain = rotary.gain,
          .window = window()};
}

void Layer::normalize_heads(Attention& attention) const {
  attention.query_norm = vector("attn_q_norm.weight", attention.head_size);
  if (attention.borrows_from) return;
  attention.key_norm = vector("attn_k_norm.weight", attention.head_size);
}

Linear Layer::query_key_value(const Attention& attention, const Linear::Input& input) const {
  const uint64_t queries =
      uint64_t{attention.heads} * attention.head_size * (attention.gated ? 2 : 1);
  const uint64_t keys = uint64_t{attention.kv_heads} * attention.head_size;
  const uint64_t values = attention.kv_heads * attention.value_size();
  model_.split(named("attn_qkv"), hidden(),
               {{named("attn_q"), queries}, {named("attn_k"), keys}, {named("attn_v"), values}});
  return {input,
          {project("attn_q", hidden(), queries, query), project("attn_k", hidden(), keys, key),
           project("attn_v", hidden(), values, value)}};
}

Linear Layer::attention_output(const Attention& attention, Activation out) const {
  const uint64_t values = attention.heads * attention.value_size();
  return {Plain{attended}, {project("attn_output", values, hidden(), out)}};
}

Layer::GatedUnit Layer::dense_unit(int32_t curve) const {
  return {.width = model_.keys().size_in(index_, "feed_forward_length", most_width),
          .curve = curve};
}

Linear Layer::gate_and_up(const GatedUnit& unit, const Linear::Input& input) const {
  return {input,
          {project(fmt::format("ffn_gate{}", unit.suffix), hidden(), unit.width, gate),
           project(fmt::format("ffn_up{}", unit.suffix), hidden(), unit.width, up)}};
}

Linear Layer::down(const GatedUnit& unit, Activation out) const {
  return {Glu{gate, up, unit.curve, 0, unit.limit},
          {project(fmt::format("ffn_down{}", unit.suffix), unit.width, hidden(), out)}};
}

uint32_t Layer::expert_width() const {
  const uint32_t own = model_.keys().count("expert_feed_forward_length", most_width);
  return own != 0 ? own : dense_unit().width;
}

ExpertMatrix Layer::expert_matrix(std::string_view stem, uint32_t experts, uint64_t rows,
                                  uint64_t columns) const {
  if (has(fmt::format("{}.0.weight", stem))) {
    return {.weights = model_.matrices_alike(named(stem), experts, rows, columns),
            .rows = rows,
            .tensor_each = true};
  }
  const std::string name = named(stem) + "_exps";
  ExpertMatrix matrix{model_.matrix(name + ".weight", experts * rows, columns), 0, rows};
  matrix.scale = model_.weight_scale(name, experts);
  if (model_.has(name + ".bias")) matrix.bias = model_.small_matrix(name + ".bias", experts, rows);
  return matrix;
}

void Layer::read_groups(Experts& experts) const {
  const ArchitectureKeys& keys = model_.keys();
  const uint32_t groups = keys.count("expert_group_count", experts.count);
  if (groups <= 1) return;
  if (experts.count % groups != 0 || experts.count / groups < 2) {
    keys.reject("expert_group_count", groups,
                fmt::format("a divisor of the {} experts that leaves 2 in a group", experts.count));
  }
  experts.groups = groups;
  experts.groups_used = keys.size("expert_group_used_count", groups);
  if (experts.groups_used * (experts.count / groups) < experts.chosen) {
    keys.reject("expert_group_used_count", experts.groups_used,
                fmt::format("enough groups for {} experts", experts.chosen));
  }
}

Experts Layer::experts(const Linear::Input& input) const {
  constexpr int64_t sigmoid_gating = 2;  // 1 is a softmax, and 0 is unset
  constexpr int64_t root_softplus_gating = 4;
  const ArchitectureKeys& keys = model_.keys();
  const bool root_softplus = keys.find<int64_t>("expert_gating_func") == root_softplus_gating;
  const uint32_t count = keys.size("expert_count", SPW_MOST_EXPERTS);
  Experts experts{
      .count = count,
      .chosen = keys.size("expert_used_count", std::min<uint32_t>(count, SPW_MOST_CHOICES)),
      .router = {input, {project("ffn_gate_inp", hidden(), count, scores)}},
      .sigmoid =
          !root_softplus && keys.count("expert_gating_func", sigmoid_gating) == sigmoid_gating,
      .normalize = keys.find<bool>("expert_weights_norm").value_or(true),
      .scale = static_cast<float>(keys.positive_or("expert_weights_scale", 1)),
      .root_softplus = root_softplus,
      .input = input};
  read_groups(experts);

  const uint64_t width = expert_width();
  auto& [gates, ups, downs] = experts.matrices;
  if (const std::string fused = named("ffn_gate_up_exps.weight"); model_.has(fused)) {
    gates = {model_.matrix(fused, 2 * width * count, hidden()), 0, width};
    ups = {gates.weights, width, width};
  } else {
    gates = expert_matrix("ffn_gate", count, width, hidden());
    ups = expert_matrix("ffn_up", count, width, hidden());
  }
  downs = expert_matrix("ffn_down", count, hidden(), width);
  return experts;
}

void Layer::add_attention(std::vector<Step> steps) const {
  model_.add({Block::Kind::attention, index_, std::move(steps)});
}

void Layer::add_feed_forward(std::vector<Step> steps) const {
  model_.add({Block::Kind::feed_forward, index_, std::move(steps)});
}

void Layer::add_plain_attention(const Attention& attention) const {
  add_attention({query_key_value(attention), attention, attention_output(attention, residual)});
}

void Layer::add_swiglu(const RmsNorm& input) const {
  const GatedUnit unit = dense_unit();
  add_feed_forward({gate_and_up(unit, input), down(unit, residual)});
}

}  // namespace spillway
