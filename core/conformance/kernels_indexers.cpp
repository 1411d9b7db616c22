#include "conformance/kernels_indexers.hpp"

#include <algorithm>
#include <cmath>
#include <map>

namespace spillway::conformance {

std::string_view name_of(IndexInputs inputs) {
  constexpr std::string_view names[] = {"bell", "repeated", "nearly repeated", "degenerate"};
  return names[static_cast<int>(inputs)];
}

Random key_source(Random& random, IndexInputs inputs, uint64_t position, uint64_t pool) {
  return Random(repeats(inputs) ? Random(position / pool).below(5) * pool + position % pool
                                : random.bits());
}

float key_noise(Random& random, IndexInputs inputs) {
  return inputs == IndexInputs::nearly_repeated ? 1e-5F * random.bell() : 0;
}

void make_degenerate(uint64_t position, std::span<float> query, std::span<float> weights) {
  if (position % 6 < 4) {
    std::ranges::fill(position % 2 == 0 ? query : weights, position % 6 < 2 ? 0 : std::nanf(""));
  } else if (position % 6 == 4) {
    for (float& weight : weights) weight = -std::abs(weight);
  }
}

void mark_unwritten(Rig& rig, const spw_operand& lists) {
  Table<int32_t> marks(lists.rows, lists.columns);
  std::ranges::fill(marks.values, -7);
  rig.write_integers(lists, marks);
}

Matrix as_floats(const Table<int32_t>& lists) {
  Matrix floats(lists.rows, lists.columns);
  std::ranges::copy(lists.values, floats.values.begin());
  return floats;
}

std::vector<Expected> weighted_scores(std::span<const Head> queries, const float* weights,
                                      std::span<const Head* const> keys) {
  std::vector<Expected> scores;
  for (const Head* key : keys) {
    Product sum;
    for (size_t head = 0; head < queries.size(); ++head) {
      const double weight = weights != nullptr ? weights[head] : 1;
      const auto [product, variance] = product_of(queries[head], *key);
      const double term = weight * (product < 0 ? 0 : product);
      sum.value += term;
      // A product that is surely negative adds exactly nothing. A weight may be rounded to bf16.
      if (product + deviations * std::sqrt(variance) < 0) continue;
      sum.variance += square(weight) * variance + rounding_variance(term * bf16_step);
    }
    scores.push_back(std::isnan(sum.value)
                         ? Expected{-INFINITY, 0}
                         : Expected{sum.value, deviations * std::sqrt(sum.variance)});
  }
  return scores;
}

std::vector<bool> pools_listed(const std::string& what, std::span<const int32_t> row,
                               std::span<const int32_t> path, const PoolChoice& choice) {
  const uint64_t pool = choice.pool;
  const auto start_of = [&](uint64_t index) {
    return path.data() + std::min(index * pool, path.size());
  };
  std::vector<bool> listed(choice.candidates);
  std::vector<int32_t> expected;
  for (uint64_t i = 0, next = 0; i < std::min(choice.candidates, choice.most_chosen); ++i, ++next) {
    while (next < listed.size() && path[next * pool] != row[i * pool]) ++next;
    if (next == listed.size()) {
      fail("{}: column {} is {}, expected the start of a later pool that may be chosen", what,
           i * pool, row[i * pool]);
    }
    listed[next] = true;
    expected.insert(expected.end(), start_of(next), start_of(next + 1));
  }
  expected.insert(expected.end(), start_of(listed.size()), path.data() + path.size());
  expected.resize(row.size(), -1);
  for (size_t i = 0; i < row.size(); ++i) {
    if (row[i] != expected[i])
      fail("{}: column {} is {}, expected {}", what, i, row[i], expected[i]);
  }
  return listed;
}

void expect_best_pools(const std::string& what, const std::vector<bool>& listed,
                       const std::vector<Expected>& scores) {
  const auto wrong = [&](size_t taken, size_t left) {
    fail(
        "{}: pool {} was chosen with {:.7g} within {:.3g}, and pool {} left with {:.7g} within "
        "{:.3g}",
        what, taken, scores[taken].value, scores[taken].bound, left, scores[left].value,
        scores[left].bound);
  };
  const auto least = [&](size_t i) { return scores[i].value - scores[i].bound; };
  // Scores with the same value and the same bound have the same terms, so they tie exactly.
  std::map<std::pair<double, double>, size_t> first_left;
  size_t best_left = std::find(listed.begin(), listed.end(), false) - listed.begin();
  for (size_t i = 0; i < scores.size(); ++i) {
    if (listed[i]) continue;
    first_left.try_emplace({scores[i].value, scores[i].bound}, i);
    if (least(i) > least(best_left)) best_left = i;
  }
  for (size_t i = 0; i < scores.size(); ++i) {
    if (!listed[i]) continue;
    if (scores[i].value + scores[i].bound < least(best_left)) wrong(i, best_left);
    const auto equal = first_left.find({scores[i].value, scores[i].bound});
    if (equal != first_left.end() && equal->second < i) wrong(i, equal->second);
  }
}

}  // namespace spillway::conformance
