// route and mix, which stand before and behind the experts.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "conformance/kernels_suite.hpp"

namespace spillway::conformance {
namespace {

constexpr float lowest_score = -std::numeric_limits<float>::infinity();

struct Groups {
  uint64_t count = 0;
  uint64_t used = 0;
  uint64_t best = 0;
};

enum class Scoring { softmax, sigmoid, root_softplus };

struct Routing {
  uint64_t k = 0;
  Scoring scoring = Scoring::softmax;
  bool normalize = false;
  double scale = 1;
  Matrix bias;  // these two may be empty
  Matrix factors;
  Groups groups;
  Matrix table;  // may be empty, and then there are no tokens
  Table<int32_t> tokens;
};

// Every mix of the options, by the low four bits of `turn`. Biases are coarse, so that some tie.
Routing routing_of(Random& random, uint64_t experts, uint64_t k, int turn) {
  Routing routing{k, (turn & 1) != 0 ? Scoring::sigmoid : Scoring::softmax, (turn & 2) != 0,
                  turn % 3 == 0 ? 2.5 : 1};
  if ((turn & 4) != 0) routing.bias = random_matrix(random, 1, experts, 2);
  for (float& bias : routing.bias.values) bias = std::round(bias) / 64;
  if ((turn & 8) != 0) routing.factors = random_matrix(random, 1, experts);
  return routing;
}

std::vector<double> probabilities(const std::vector<double>& scores, Scoring scoring) {
  const double peak = std::ranges::max(scores);
  double total = 0;
  for (const double score : scores) total += std::exp(score - peak);
  std::vector<double> result(scores.size());
  std::ranges::transform(scores, result.begin(), [&](double score) {
    if (scoring == Scoring::root_softplus) return std::sqrt(std::log1p(std::exp(score)));
    return scoring == Scoring::sigmoid ? logistic(score) : std::exp(score - peak) / total;
  });
  return result;
}

// Whether each expert is in one of the best groups. Empty if rounding may decide that.
std::vector<bool> in_best_groups(const Routing& routing, std::vector<double> p) {
  const auto [count, used, best] = routing.groups;
  std::vector<bool> eligible(p.size(), count <= 1);
  if (count <= 1) return eligible;
  for (size_t i = 0; i < routing.bias.columns; ++i) p[i] += routing.bias[0][i];
  const uint64_t size = p.size() / count;
  std::vector<double> sums(count);
  for (uint64_t group = 0; group < count; ++group) {
    const std::span members(&p[group * size], size);
    std::ranges::sort(members, std::greater());
    sums[group] = members[0] + (best == 2 ? members[1] : 0);
  }
  const std::vector<int32_t> order = ranking(sums);
  const double lead = used < count ? sums[order[used - 1]] - sums[order[used]] : 0;
  if (lead > 0 && lead < 4 * sigmoid_steps * f32_step) return {};
  for (uint64_t at = 0; at < used * size; ++at)
    eligible[order[at / size] * size + at % size] = true;
  return eligible;
}

// Keys that differ by no more than `slack` may come in either order, but equal ones may not.
void expect_largest(const std::string& what, std::span<const int32_t> got,
                    const std::vector<double>& keys, const std::vector<bool>& eligible,
                    double slack) {
  std::vector<int32_t> left = ranking(keys);
  std::erase_if(left, [&](int32_t expert) { return !eligible[expert]; });
  for (size_t j = 0; j < got.size(); ++j) {
    const auto found = std::ranges::find(left, got[j]);
    const bool right =
        found == left.begin() || (found != left.end() && keys[*found] != keys[*std::prev(found)] &&
                                  keys[left.front()] - keys[*found] <= slack);
    if (!right) fail("{}: choice {} is expert {}, expected {}", what, j, got[j], left.front());
    left.erase(found);
  }
}

void expect_listed(const std::string& what, std::span<const int32_t> got, const float* row) {
  for (size_t j = 0; j < got.size(); ++j) {
    if (got[j] != static_cast<int32_t>(row[j]))
      fail("{}: choice {} is expert {}, expected {}", what, j, got[j], row[j]);
  }
}

// Checks one token's choices, and writes what their weights should be.
void route_reference(const std::string& what, const Routing& routing, uint64_t token,
                     std::vector<double> scores, std::span<const int32_t> got, Expected* weights) {
  std::ranges::replace_if(
      scores, [](double score) { return std::isnan(score); }, lowest_score);
  const std::vector<double> p = probabilities(scores, routing.scoring);
  // An exponent below -88 gives next to nothing, and the total may be one long sum in f32.
  const double relative = (2 * 88 + std::sqrt(scores.size())) * f32_step;
  std::vector<double> keys = scores;
  for (size_t i = 0; i < routing.bias.columns; ++i) keys[i] = p[i] + routing.bias[0][i];
  if (routing.table.rows > 0) {
    expect_listed(what, got, routing.table[routing.tokens[token][0]]);
  } else {
    const std::vector<bool> eligible = in_best_groups(routing, p);
    if (eligible.empty()) fail("{}: the case leaves the best groups to rounding", what);
    expect_largest(what, got, keys, eligible,
                   routing.bias.rows > 0 ? 8 * f32_step * std::max(1.0, std::ranges::max(p)) : 0);
  }
  double sum = 0;
  for (const int32_t expert : got) sum += p[expert];
  for (size_t j = 0; j < got.size(); ++j) {
    const double factor = routing.factors.rows > 0 ? routing.factors[0][got[j]] : 1;
    const double weight =
        p[got[j]] / (routing.normalize ? std::max(sum, 0x1p-14) : 1) * routing.scale * factor;
    weights[j] = {weight, std::abs(weight) * relative + 0x1p-100};
  }
}

struct Routed {
  std::string what;
  Matrix weights;
  Table<int32_t> choices;
};

Routed run_route(KernelSet& kernels, const Matrix& scores, const Routing& routing, Layout layout) {
  Rig rig(kernels);
  const auto given = [&](const Matrix& values) { return rig.matrix(values, layout); };
  const spw_operand weights = rig.matrix(scores.rows, routing.k);
  const spw_operand choices = rig.place(spw::integers(nullptr, scores.rows, routing.k));
  spw::Operation route{
      SPW_ROUTE,
      {weights, choices, given(scores), given(routing.bias), given(routing.factors)},
      {{"sigmoid", routing.scoring == Scoring::sigmoid ? 1.0 : 0.0},
       {"normalize", routing.normalize ? 1.0 : 0.0},
       {"scale", routing.scale}}};
  const auto [groups, used, best] = routing.groups;
  add_unless_zero(route, "groups", static_cast<double>(groups));
  add_unless_zero(route, "groups_used", static_cast<double>(used));
  add_unless_zero(route, "group_best", static_cast<double>(best));
  add_unless_zero(route, "root_softplus", routing.scoring == Scoring::root_softplus ? 1 : 0);
  if (routing.table.rows > 0) {
    route.operands.push_back(given(routing.table));
    route.operands.push_back(rig.place(spw::integers(nullptr, scores.rows)));
    rig.write_integers(route.operands.back(), routing.tokens);
  }
  rig.run({route});
  constexpr std::string_view scorings[] = {"softmax", "sigmoid", "the root of softplus"};
  Routed routed{
      fmt::format("routing [{}, {}] to {} by {}{}{}{}", scores.rows, scores.columns, routing.k,
                  scorings[static_cast<int>(routing.scoring)],
                  routing.normalize ? ", normalised" : "", routing.bias.rows > 0 ? ", bias" : "",
                  routing.factors.rows > 0 ? ", factors" : ""),
      rig.read(weights), rig.read_integers(choices)};
  if (groups > 0)
    routed.what += fmt::format(", in {} of {} groups by their {} best", used, groups, best);
  if (routing.table.rows > 0) routed.what += fmt::format(", by a table of {}", routing.table.rows);
  rig.expect_margins_untouched(routed.what);
  return routed;
}

void try_route(KernelSet& kernels, const Matrix& scores, const Routing& routing, Layout layout) {
  const Routed got = run_route(kernels, scores, routing, layout);
  Table<Expected> expected(scores.rows, routing.k);
  for (uint64_t token = 0; token < scores.rows; ++token) {
    route_reference(fmt::format("{}, token {}", got.what, token), routing, token,
                    {scores[token], scores[token] + scores.columns},
                    {got.choices[token], routing.k}, expected[token]);
  }
  expect_close(got.what, got.weights, expected);
}

Matrix scores_that_decide_groups(Random& random, uint64_t tokens, uint64_t experts,
                                 const Routing& routing) {
  Matrix scores(tokens, experts);
  for (uint64_t t = 0; t < tokens;) {
    for (float& score : std::span(scores[t], experts)) score = random.bell();
    if (!in_best_groups(routing, probabilities({scores[t], scores[t] + experts}, routing.scoring))
             .empty())
      ++t;
  }
  return scores;
}

Matrix extreme_scores(Random& random, uint64_t experts) {
  Matrix scores = random_matrix(random, 7, experts);
  for (uint64_t i = 0; i < experts; ++i) {
    scores[0][i] = std::round(scores[0][i] / 4);  // has both zeros too
    scores[1][i] = -2;
    if (i % 3 == 0) scores[2][i] = std::nanf("");
    if (i < experts - 3) scores[3][i] = i % 2 == 0 ? std::nanf("") : lowest_score;
    scores[4][i] += 300;  // beyond exp, and every sigmoid is 1
    scores[5][i] -= 300;
    scores[6][i] -= 16;  // the sigmoids' sum is below the floor
  }
  return scores;
}

// Of 40 experts.
void route_hopeless_scores(KernelSet& kernels, const Routing& routing) {
  Random random(22);
  Matrix scores = random_matrix(random, 3, 40);
  std::fill_n(scores[0], scores.columns, std::nanf(""));
  std::fill_n(scores[1], scores.columns, lowest_score);
  scores[2][5] = scores[2][37] = -lowest_score;
  Routed got = run_route(kernels, scores, routing, Layout::dense);
  for (uint64_t token = 0; token < scores.rows; ++token) {
    const std::span row(got.choices[token], got.choices.columns);
    std::ranges::sort(row);
    if (row.front() < 0 || row.back() >= 40 || std::ranges::adjacent_find(row) != row.end()) {
      fail("{}: token {} has repeated or unknown experts", got.what, token);
    }
  }
}

// Every mix of the other options, by the low three bits of `turn`.
Routing root_softplus_of(Random& random, uint64_t experts, uint64_t k, int turn) {
  Routing routing = routing_of(random, experts, k, 2 * turn);
  routing.scoring = Scoring::root_softplus;
  return routing;
}

// Rows that no token names hold NaN. The first token names the last row.
void draw_table(Random& random, uint64_t tokens, uint64_t vocabulary, uint64_t experts,
                Routing& routing) {
  routing.table = {vocabulary, routing.k};
  std::ranges::fill(routing.table.values, std::nanf(""));
  routing.tokens = {tokens, 1};
  std::vector<float> order(experts);
  std::iota(order.begin(), order.end(), 0.0F);
  for (uint64_t t = 0; t < tokens; ++t) {
    const uint64_t row = t == 0 ? vocabulary - 1 : random.below(vocabulary);
    routing.tokens[t][0] = static_cast<int32_t>(row);
    for (uint64_t j = 0; j < routing.k; ++j)
      std::swap(order[j], order[j + random.below(experts - j)]);
    std::copy_n(order.begin(), routing.k, routing.table[row]);
  }
}

void try_mix(KernelSet& kernels, const Matrix& in, uint64_t k, bool accumulate, Layout layout) {
  Rig rig(kernels);
  Random random(in.columns);
  const uint64_t tokens = in.rows / k;
  const Matrix weights = random_matrix(random, tokens, k);
  const Matrix before = random_matrix(random, tokens, in.columns);
  const spw::Operation mix{
      SPW_MIX,
      {rig.matrix(tokens, in.columns, layout), rig.matrix(in, layout), rig.matrix(weights)},
      {{"accumulate", accumulate ? 1.0 : 0.0}}};
  if (accumulate) rig.write(mix.operands[SPW_MIX_OUT], before);
  rig.run({mix});

  Table<Expected> expected(tokens, in.columns);
  for (uint64_t token = 0; token < tokens; ++token) {
    for (uint64_t column = 0; column < in.columns; ++column) {
      double sum = accumulate ? before[token][column] : 0;
      double magnitude = std::abs(sum);
      for (uint64_t j = 0; j < k; ++j) {
        const double term = static_cast<double>(weights[token][j]) * in[token * k + j][column];
        sum += term;
        magnitude += std::abs(term);
      }
      expected[token][column] = {sum, static_cast<double>(k + 1) * f32_step * magnitude};
    }
  }
  const std::string what =
      fmt::format("mixing [{}, {}] by {}, with stride {}{}", in.rows, in.columns, k,
                  mix.operands[SPW_MIX_IN].stride, accumulate ? ", accumulating" : "");
  rig.verify(what, mix.operands[SPW_MIX_OUT], expected);
}

}  // namespace

void add_routing_cases(KernelSuite& suite) {
  suite.add("RoutesToTheLargestScores", [](KernelSet& kernels) {
    constexpr uint64_t shapes[][3] = {
        // tokens, experts, k
        {1, 1, 1}, {1, 128, 8}, {3, 8, 2}, {5, 16, 16}, {130, 33, 4}, {9, 257, 10}, {2, 1024, 16}};
    Random random(21);
    for (const auto& [tokens, experts, k] : shapes) {
      for (int turn = 0; turn < 16; ++turn) {
        try_route(kernels, random_matrix(random, tokens, experts, 2),
                  routing_of(random, experts, k, turn),
                  turn % 3 == 1 ? Layout::awkward : Layout::dense);
      }
    }
  });

  suite.add("RoutesTiesByColumnAndNanLast", [](KernelSet& kernels) {
    for (const uint64_t experts : {9, 160}) {
      Random random(experts);
      const Matrix scores = extreme_scores(random, experts);
      for (int turn = 0; turn < 16; ++turn) {
        try_route(kernels, scores, routing_of(random, experts, 8, turn), Layout::dense);
      }
    }
  });

  // Such a softmax has no value, but the choices are used as indices.
  suite.add("RoutesHopelessScoresToDistinctExperts", [](KernelSet& kernels) {
    Random random(22);
    for (int turn = 0; turn < 8; ++turn)
      route_hopeless_scores(kernels, routing_of(random, 40, 6, turn));
  });

  suite.add("MixesTheRowsOfEachToken", [](KernelSet& kernels) {
    constexpr uint64_t shapes[][3] = {// tokens, columns, k
                                      {1, 1, 1},
                                      {1, 2880, 4},
                                      {3, 1031, 16},
                                      {130, 172, 9}};
    Random random(23);
    for (const auto& [tokens, columns, k] : shapes) {
      const Matrix in = random_matrix(random, tokens * k, columns);
      for (const Layout layout : {Layout::dense, Layout::awkward}) {
        for (const bool accumulate : {false, true}) try_mix(kernels, in, k, accumulate, layout);
      }
    }
  });
}

void add_grouped_routing_cases(KernelSuite& suite) {
  suite.add("RoutesWithinTheBestGroups", [](KernelSet& kernels) {
    constexpr uint64_t shapes[][5] = {// tokens, experts, k, groups, groups used
                                      {1, 256, 8, 8, 4},   {33, 256, 8, 8, 4}, {5, 160, 6, 8, 3},
                                      {9, 21, 6, 7, 2},    {3, 16, 4, 4, 4},   {3, 16, 4, 1, 1},
                                      {2, 1024, 16, 2, 1}, {3, 80, 5, 40, 7},  {3, 12, 3, 12, 5}};
    Random random(24);
    for (const auto& [tokens, experts, k, groups, used] : shapes) {
      for (int turn = 0; turn < 32; ++turn) {
        Routing routing = routing_of(random, experts, k, turn);
        routing.groups = {groups, used, turn < 16 || groups == experts ? 1U : 2U};
        // An expert of another group must lose even to negative sums.
        for (float& bias : routing.bias.values) bias -= 1.5F;
        try_route(kernels, scores_that_decide_groups(random, tokens, experts, routing), routing,
                  turn % 3 == 1 ? Layout::awkward : Layout::dense);
      }
    }
  });

  suite.add("RoutesToTheEarlierOfEqualGroups", [](KernelSet& kernels) {
    constexpr uint64_t size = 32;
    Random random(25);
    Matrix scores = random_matrix(random, 4, 8 * size);
    for (uint64_t i = 0; i < scores.columns; ++i) {
      scores[0][i] = scores[0][i % size];
      scores[1][i] = scores[1][i % (3 * size)];
      scores[2][i] = -2;
      // The last four groups have one score each, so NaN is chosen too, but only theirs.
      if (i < 4 * size || i % size != 5) scores[3][i] = std::nanf("");
    }
    for (int turn = 0; turn < 16; ++turn) {
      Routing routing = routing_of(random, scores.columns, 8, turn % 8);
      routing.groups = {8, 4, turn < 8 ? 1U : 2U};
      for (uint64_t i = 0; i < routing.bias.columns; ++i)
        routing.bias[0][i] = routing.bias[0][i % size];
      try_route(kernels, scores, routing, Layout::dense);
    }
  });
}

void add_root_softplus_cases(KernelSuite& suite) {
  suite.add("RoutesByTheRootOfSoftplus", [](KernelSet& kernels) {
    constexpr uint64_t shapes[][3] = {// tokens, experts, k
                                      {1, 1, 1},
                                      {1, 256, 6},
                                      {130, 33, 4},
                                      {9, 384, 6},
                                      {2, 1024, 16}};
    Random random(26);
    for (const auto& [tokens, experts, k] : shapes) {
      for (int turn = 0; turn < 8; ++turn) {
        try_route(kernels, random_matrix(random, tokens, experts, 3),
                  root_softplus_of(random, experts, k, turn),
                  turn % 3 == 1 ? Layout::awkward : Layout::dense);
      }
    }
  });

  suite.add("RoutesExtremeScoresByTheRootOfSoftplus", [](KernelSet& kernels) {
    Random random(27);
    for (int turn = 0; turn < 8; ++turn) {
      for (const uint64_t experts : {9, 160}) {
        const Routing routing = root_softplus_of(random, experts, 8, turn);
        try_route(kernels, extreme_scores(random, experts), routing, Layout::dense);
        // The roots' sum is below the floor, and 1 + exp(score) rounds to 1.
        try_route(kernels, random_matrix(random, 2, experts, 1, -30), routing, Layout::dense);
      }
      route_hopeless_scores(kernels, root_softplus_of(random, 40, 6, turn));
    }
  });
}

void add_routing_table_cases(KernelSuite& suite) {
  suite.add("RoutesByATableOfTokens", [](KernelSet& kernels) {
    constexpr uint64_t shapes[][4] = {// tokens, experts, k, vocabulary
                                      {1, 1, 1, 1},
                                      {3, 256, 6, 129280},
                                      {130, 33, 5, 7},
                                      {9, 1024, 16, 300}};
    Random random(28);
    for (const auto& [tokens, experts, k, vocabulary] : shapes) {
      for (int turn = 0; turn < 24; ++turn) {
        Routing routing = turn < 16 ? routing_of(random, experts, k, turn)
                                    : root_softplus_of(random, experts, k, turn);
        draw_table(random, tokens, vocabulary, experts, routing);
        try_route(kernels, random_matrix(random, tokens, experts, 2), routing,
                  turn % 3 == 1 ? Layout::awkward : Layout::dense);
      }
    }
  });

  suite.add("RoutesByATableWhateverTheScores", [](KernelSet& kernels) {
    Random random(29);
    for (int turn = 0; turn < 8; ++turn) {
      const Matrix scores = extreme_scores(random, 9);
      Routing routing = root_softplus_of(random, scores.columns, 6, turn);
      draw_table(random, scores.rows, 50, scores.columns, routing);
      try_route(kernels, scores, routing, Layout::dense);
    }
  });
}

}  // namespace spillway::conformance
