#include "route.hpp"

#include <cmath>
#include <numeric>

#include "spillway/operations.hpp"

namespace cpu {
namespace {

float ordered(float value) { return std::isnan(value) ? -INFINITY : value; }

}  // namespace

Router::Router(const spw_operation& operation)
    : weights_(operation.operands[SPW_ROUTE_WEIGHTS]),
      choices_(operation.operands[SPW_ROUTE_CHOICES]),
      scores_(operation.operands[SPW_ROUTE_SCORES]),
      bias_(spw::operand(operation, SPW_ROUTE_BIAS)),
      factors_(spw::operand(operation, SPW_ROUTE_FACTORS)),
      sigmoid_(spw::attribute(operation, "sigmoid") != 0),
      normalize_(spw::attribute(operation, "normalize") != 0),
      scale_(spw::attribute(operation, "scale")) {}

void Router::find_chances(const float* scores, float* chances) const {
  const uint64_t experts = scores_.columns;
  if (sigmoid_) {
    for (uint64_t i = 0; i < experts; ++i) chances[i] = 1 / (1 + std::exp(-scores[i]));
    return;
  }
  // Where the peak is infinite, those that equal it share the whole probability.
  const float peak = *std::max_element(scores, scores + experts);
  double total = 0;
  for (uint64_t i = 0; i < experts; ++i) {
    chances[i] = scores[i] == peak ? 1 : std::exp(scores[i] - peak);
    total += chances[i];
  }
  for (uint64_t i = 0; i < experts; ++i) chances[i] = static_cast<float>(chances[i] / total);
}

void Router::route(uint64_t token) const {
  const uint64_t experts = scores_.columns;
  const uint64_t k = choices_.columns;
  float ranks[SPW_MOST_EXPERTS]{};
  float chances[SPW_MOST_EXPERTS];
  std::transform(row_of(scores_, token), row_of(scores_, token) + experts, ranks, ordered);
  find_chances(ranks, chances);
  for (uint64_t i = 0; i < experts && bias_.type != SPW_TYPE_ABSENT; ++i) {
    ranks[i] = ordered(chances[i] + row_of(bias_, 0)[i]);
  }

  int32_t order[SPW_MOST_EXPERTS];
  std::iota(order, order + experts, 0);
  std::partial_sort(order, order + k, order + experts, [&](int32_t a, int32_t b) {
    return ranks[a] != ranks[b] ? ranks[a] > ranks[b] : a < b;
  });
  std::copy_n(order, k, row_of<int32_t>(choices_, token));

  double chosen = 0;
  for (uint64_t j = 0; j < k; ++j) chosen += chances[order[j]];
  const double scale = normalize_ ? scale_ / std::max(chosen, 0x1p-14) : scale_;
  for (uint64_t j = 0; j < k; ++j) {
    const float factor = factors_.type != SPW_TYPE_ABSENT ? row_of(factors_, 0)[order[j]] : 1;
    row_of(weights_, token)[j] = static_cast<float>(chances[order[j]] * scale * factor);
  }
}

}  // namespace cpu
