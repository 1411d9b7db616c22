#include "similarity.hpp"

#include <algorithm>
#include <cmath>

#include "spillway/plugin.hpp"

namespace skip {

namespace {

// A layer that overflows, or whose input is zero, counts as the least similar.
std::vector<double> similarities(const spw_skip_view& view) {
  std::vector<double> values(view.layer_count);
  spw::call(view.measure_similarity, view.context, values.data());
  std::ranges::replace_if(
      values, [](double value) { return std::isnan(value); }, -1.0);
  return values;
}

std::vector<uint32_t> inner_layers(const spw_skip_view& view) {
  std::vector<uint32_t> layers;
  for (uint32_t layer = 1; layer + 1 < view.layer_count; ++layer) layers.push_back(layer);
  return layers;
}

void skip_layer(uint32_t layer, const spw_skip_view& view, spw_skip_advice& advice) {
  for (size_t i = 0; i < view.block_count; ++i) {
    if (view.blocks[i].layer == layer) advice.skipped[i] = 1;
  }
}

}  // namespace

void skip_layers_above(double threshold, const spw_skip_view& view, spw_skip_advice& advice) {
  const std::vector<double> similarity = similarities(view);
  for (const uint32_t layer : inner_layers(view)) {
    if (similarity[layer] > threshold) skip_layer(layer, view, advice);
  }
}

void skip_most_similar(uint64_t layers, const spw_skip_view& view, spw_skip_advice& advice) {
  std::vector<uint32_t> order = inner_layers(view);
  if (layers > order.size()) {
    throw spw::Failure(SPW_BAD_INPUT, "skip-policy cannot skip " + std::to_string(layers) +
                                          " layers: " + view.model_name + " has " +
                                          std::to_string(order.size()) +
                                          " between its first and its last.");
  }
  const std::vector<double> similarity = similarities(view);
  std::ranges::stable_sort(order, std::greater(), [&](uint32_t one) { return similarity[one]; });
  for (const uint32_t layer : std::span(order).first(layers)) skip_layer(layer, view, advice);
}

}  // namespace skip
