#include "route.hpp"

#include <cmath>
#include <numeric>

#include "attributes.hpp"

namespace cpu {
namespace {

float ordered(float value) { return std::isnan(value) ? -INFINITY : value; }

// Brings the k best to the front, of equal ones the earlier.
void sort_best(int32_t* order, uint64_t k, uint64_t count, const float* ranks) {
  std::partial_sort(order, order + k, order + count, [&](int32_t a, int32_t b) {
    return ranks[a] != ranks[b] ? ranks[a] > ranks[b] : a < b;
  });
}

}  // namespace

Router::Router(const spw_operation& operation)
    : weights_(operation.operands[SPW_ROUTE_WEIGHTS]),
      choices_(operation.operands[SPW_ROUTE_CHOICES]),
      scores_(operation.operands[SPW_ROUTE_SCORES]),
      bias_(spw::operand(operation, SPW_ROUTE_BIAS)),
      factors_(spw::operand(operation, SPW_ROUTE_FACTORS)),
      table_(spw::operand(operation, SPW_ROUTE_TABLE)),
      tokens_(spw::operand(operation, SPW_ROUTE_TOKENS)),
      sigmoid_(spw::attribute(operation, "sigmoid") != 0),
      root_softplus_(spw::attribute(operation, "root_softplus") != 0),
      normalize_(spw::attribute(operation, "normalize") != 0),
      scale_(spw::attribute(operation, "scale")),
      groups_(whole_attribute(operation, "groups")),
      groups_used_(whole_attribute(operation, "groups_used")),
      group_best_(whole_attribute(operation, "group_best")) {}

uint64_t Router::list_candidates(const float* worths, int32_t* experts) const {
  if (groups_ <= 1) {
    std::iota(experts, experts + scores_.columns, 0);
    return scores_.columns;
  }
  const uint64_t size = scores_.columns / groups_;
  float group_worths[SPW_MOST_EXPERTS];
  int32_t groups[SPW_MOST_EXPERTS];
  for (uint64_t group = 0; group < groups_; ++group) {
    float best = -INFINITY;
    float second = -INFINITY;
    for (uint64_t i = group * size; i < (group + 1) * size; ++i) {
      second = std::max(second, std::min(best, worths[i]));
      best = std::max(best, worths[i]);
    }
    group_worths[group] = ordered(group_best_ == 2 ? best + second : best);
    groups[group] = static_cast<int32_t>(group);
  }
  sort_best(groups, groups_used_, groups_, group_worths);
  for (uint64_t i = 0; i < groups_used_; ++i) {
    std::iota(experts + i * size, experts + (i + 1) * size, groups[i] * size);
  }
  return groups_used_ * size;
}

void Router::find_chances(const float* scores, float* chances) const {
  const uint64_t experts = scores_.columns;
  if (sigmoid_) {
    for (uint64_t i = 0; i < experts; ++i) chances[i] = 1 / (1 + std::exp(-scores[i]));
    return;
  }
  if (root_softplus_) {
    for (uint64_t i = 0; i < experts; ++i) {
      const float tail = std::log1p(std::exp(-std::abs(scores[i])));
      chances[i] = std::sqrt(std::max(scores[i], 0.0F) + tail);
    }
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
  if (is_given(table_)) {
    std::copy_n(row_of(table_, *row_of<const int32_t>(tokens_, token)), k, order);
  } else {
    sort_best(order, k, list_candidates(is_given(bias_) ? ranks : chances, order), ranks);
  }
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
