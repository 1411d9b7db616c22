#include "conformance/kernels_index.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "spillway/formats.hpp"

namespace spillway::conformance {
namespace {

// Checks that a row lists whole pools of the path in rising order, as many as the budget allows,
// then the path's tail, and then -1. Says of each whole pool whether it is listed.
std::vector<bool> pools_listed(const std::string& what, std::span<const int32_t> row,
                               const std::vector<int32_t>& path, const IndexShape& shape) {
  const uint64_t pool = shape.pool;
  std::vector<bool> listed(path.size() / pool);
  const uint64_t count = std::min(listed.size(), shape.budget / pool);
  std::vector<int32_t> expected;
  for (uint64_t i = 0, next = 0; i < count; ++i, ++next) {
    while (next < listed.size() && path[next * pool] != row[i * pool]) ++next;
    if (next == listed.size()) {
      fail("{}: column {} is {}, expected the first slot of a later whole pool", what, i * pool,
           row[i * pool]);
    }
    listed[next] = true;
    expected.insert(expected.end(), path.data() + next * pool, path.data() + (next + 1) * pool);
  }
  expected.insert(expected.end(), path.data() + listed.size() * pool, path.data() + path.size());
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

}  // namespace

Index::Index(Rig& rig, const IndexShape& shape, size_t sequences, uint64_t most_slots)
    : rig_(rig),
      shape_(shape),
      cache_(rig, random_,
             {SPW_TYPE_KV_F16,
              spw_index_slot_bytes(shape.size, shape.pool, shape.has(Shape::gates)), shape.layout},
             sequences, most_slots),
      rotation_(shape.pairs, shape.rotary_halves, shape.rotary_gain) {
  const auto factors = [&] { return random_matrix(random_, 1, shape.size, 0.5F, 1); };
  if (shape.has(Shape::query_norm)) query_norm_ = factors();
  if (shape.has(Shape::pool_norm)) pool_norm_ = factors();
  if (shape.has(Shape::key_norm)) {
    key_factor_ = factors();
    key_bias_ = random_matrix(random_, 1, shape.size, 0.5F);
  }
  if (shape.has(Shape::gates)) pool_bias_ = random_matrix(random_, shape.pool, shape.size);
}

Matrix Index::pass(const std::vector<Step>& steps, uint64_t replay_key) {
  const PagedCache::Pass pass = cache_.add_pass(steps);
  if (replay_key == 0 || replay_key != run_.replay_key) {
    run_ = rig_.prepare({allocate_operation(pass)}, replay_key);
  }
  const std::vector<spw_operand>& operands = run_.operations[0].operands;
  const spw_operand& out = operands[SPW_INDEX_OUT];
  const Inputs inputs = draw(pass);
  rig_.write(operands[SPW_INDEX_QUERY], inputs.queries);
  rig_.write(operands[SPW_INDEX_KEY], inputs.keys);
  if (shape_.has(Shape::weights)) rig_.write(operands[SPW_INDEX_WEIGHTS], inputs.weights);
  if (shape_.has(Shape::gates)) rig_.write(operands[SPW_INDEX_GATES], inputs.gates);
  // Poison would read as -1, so what is left unwritten must hold something else.
  Table<int32_t> rows(out.rows, out.columns);
  std::ranges::fill(rows.values, -7);
  rig_.write_integers(out, rows);
  const std::string what = describe(pass);
  cache_.submit(what, run_, SPW_INDEX_CACHE, pass);
  rows = rig_.read_integers(out);
  rig_.expect_margins_untouched(what);

  const uint64_t thinning =
      thinning_of(pass, spw::divide_up(shape_.heads * shape_.size, shape_.pool));
  for (size_t t = 0; t < pass.tokens.size(); ++t) {
    const PagedCache::Token& token = pass.tokens[t];
    store(inputs, t, token);
    const std::string place =
        fmt::format("{}, token {} at position {}", what, t, pass.positions[t]);
    const std::vector<bool> listed =
        pools_listed(place, {rows[t], rows.columns}, token.visible, shape_);
    const bool checked = t + 1 == pass.tokens.size() || random_.below(thinning) == 0;
    if (checked && listed.size() * shape_.pool > shape_.budget) {
      expect_best_pools(place, listed, scores(inputs, t, token));
    }
  }
  Matrix got(rows.rows, rows.columns);
  std::ranges::copy(rows.values, got.values.begin());
  return got;
}

void Index::remember(const std::vector<Step>& steps) {
  const uint64_t heads = std::exchange(shape_.heads, 1);
  pass(steps);
  shape_.heads = heads;
}

spw::Operation Index::allocate_operation(const PagedCache::Pass& pass) {
  const uint64_t tokens = pass.tokens.size();
  const Layout layout = shape_.layout;
  const auto rows = [&](uint64_t columns) { return rig_.matrix(tokens, columns, layout); };
  std::vector<spw_operand> operands{
      rig_.place(spw::integers(nullptr, tokens, shape_.budget + shape_.pool - 1), layout),
      rows(shape_.heads * shape_.size), rows(shape_.size),
      shape_.has(Shape::weights) ? rows(shape_.heads) : spw::absent};
  cache_.append_operands(pass, operands);
  for (const Matrix* values :
       {&rotation_.frequencies, &query_norm_, &pool_norm_, &key_factor_, &key_bias_}) {
    operands.push_back(rig_.matrix(*values, layout));
  }
  if (shape_.has(Shape::gates))
    operands.insert(operands.end(), {rows(shape_.size), rig_.matrix(pool_bias_)});
  return {SPW_INDEX,
          operands,
          {{"pool", static_cast<double>(shape_.pool)},
           {"budget", static_cast<double>(shape_.budget)},
           {"epsilon", head_epsilon},
           {"rotary_halves", shape_.rotary_halves ? 1.0 : 0.0},
           {"rotary_gain", shape_.rotary_gain},
           cache_.slot_bound()}};
}

Index::Inputs Index::draw(const PagedCache::Pass& pass) {
  const uint64_t tokens = pass.tokens.size();
  const uint64_t size = shape_.size;
  Inputs inputs{
      random_matrix(random_, tokens, shape_.heads * size, shape_.input_size),
      {tokens, size},
      random_matrix(random_, shape_.has(Shape::weights) ? tokens : 0, shape_.heads, 1, 0.5F),
      {shape_.has(Shape::gates) ? tokens : 0, size}};
  const bool near = shape_.inputs == IndexInputs::nearly_repeated;
  const bool repeated = near || shape_.inputs == IndexInputs::repeated;
  for (uint64_t t = 0; t < tokens; ++t) {
    const uint64_t position = pass.positions[t];
    const uint64_t kind = Random(position / shape_.pool).below(5);
    Random random(repeated ? kind * shape_.pool + position % shape_.pool : random_.bits());
    // Keys differ in their mean and their size, and some gates are beyond exp.
    const float mean = random.bell() / 2;
    const float key_size = shape_.input_size * random.uniform(0.5F, 1.5F);
    for (uint64_t i = 0; i < size; ++i) {
      inputs.keys[t][i] = key_size * (mean + random.bell() + (near ? 1e-5F * random_.bell() : 0));
      if (inputs.gates.rows > 0)
        inputs.gates[t][i] = 1.5F * random.bell() + (i == 1 ? 100.0F : 0.0F);
    }
    if (shape_.inputs != IndexInputs::degenerate) continue;
    const std::span query(inputs.queries[t], inputs.queries.columns);
    const std::span weights(inputs.weights[t], inputs.weights.columns);
    if (position % 6 < 4) {
      std::ranges::fill(position % 2 == 0 ? query : weights, position % 6 < 2 ? 0 : std::nanf(""));
    } else if (position % 6 == 4) {
      for (float& weight : weights) weight = -std::abs(weight);
    }
  }
  return inputs;
}

// Step 1, and the pool that the token ends.
void Index::store(const Inputs& inputs, size_t t, const PagedCache::Token& token) {
  Slot& slot = slots_.emplace_back();
  slot.key = {inputs.keys[t], shape_.size};
  if (shape_.has(Shape::key_norm)) {
    std::vector<double>& key = slot.key.values;
    const double mean =
        std::accumulate(key.begin(), key.end(), 0.0) / static_cast<double>(key.size());
    for (double& value : key) value -= mean;
    slot.key.normalise(key_factor_);
    for (size_t i = 0; i < key.size(); ++i) key[i] += key_bias_[0][i];
  }
  slot.key.round(SPW_TYPE_KV_F16, f16_step);
  slot.gates = shape_.has(Shape::gates) ? Head(inputs.gates[t], shape_.size) : Head(shape_.size);
  slot.gates.round(SPW_TYPE_KV_F16, f16_step);
  if (token.visible.size() % shape_.pool == 0) slot.pool_key = pool_key(token);
}

// Steps 2 to 4. Gates of zero give the mean.
Head Index::pool_key(const PagedCache::Token& last) const {
  const size_t first = last.visible.size() - shape_.pool;
  const auto member = [&](size_t place) -> const Slot& {
    return slots_[last.number_of_visible(first + place)];
  };
  Head key(shape_.size);
  std::vector<double> shares(shape_.pool);
  for (uint64_t i = 0; i < shape_.size; ++i) {
    for (size_t place = 0; place < shares.size(); ++place) {
      shares[place] = std::exp(member(place).gates.values[i] +
                               (pool_bias_.rows > 0 ? pool_bias_[place][i] : 0));
    }
    const double total = std::accumulate(shares.begin(), shares.end(), 0.0);
    for (size_t place = 0; place < shares.size(); ++place) {
      key.values[i] += shares[place] / total * member(place).key.values[i];
    }
    for (size_t place = 0; place < shares.size(); ++place) {
      const Slot& slot = member(place);
      key.variances[i] += square(shares[place] / total) *
                          (slot.key.variances[i] +
                           slot.gates.variances[i] * square(slot.key.values[i] - key.values[i]));
    }
  }
  key.normalise(pool_norm_);
  key.rotate(rotation_, static_cast<int32_t>(first));
  key.round();
  return key;
}

// Step 5.
std::vector<Expected> Index::scores(const Inputs& inputs, size_t t,
                                    const PagedCache::Token& token) const {
  std::vector<Product> sums(token.visible.size() / shape_.pool);
  for (uint64_t head = 0; head < shape_.heads; ++head) {
    Head query(inputs.queries[t] + head * shape_.size, shape_.size);
    query.normalise(query_norm_);
    query.rotate(rotation_, static_cast<int32_t>(token.visible.size()) - 1);
    query.round();
    const double weight = inputs.weights.rows > 0 ? inputs.weights[t][head] : 1;
    for (size_t pool = 0; pool < sums.size(); ++pool) {
      const Slot& last = slots_[token.number_of_visible((pool + 1) * shape_.pool - 1)];
      const auto [product, variance] = product_of(query, last.pool_key);
      const double term = weight * (product < 0 ? 0 : product);
      sums[pool].value += term;
      // A product that is surely negative adds exactly nothing. A weight may be rounded to bf16.
      if (product + deviations * std::sqrt(variance) < 0) continue;
      sums[pool].variance += square(weight) * variance + rounding_variance(term * bf16_step);
    }
  }
  std::vector<Expected> result(sums.size());
  std::ranges::transform(sums, result.begin(), [](const Product& sum) {
    return std::isnan(sum.value) ? Expected{-INFINITY, 0}
                                 : Expected{sum.value, deviations * std::sqrt(sum.variance)};
  });
  return result;
}

std::string Index::describe(const PagedCache::Pass& pass) const {
  constexpr std::string_view kinds[] = {"bell", "repeated", "nearly repeated", "degenerate"};
  const auto named = [&](Shape::Part part, const char* name) {
    return shape_.has(part) ? name : "";
  };
  return fmt::format(
      "index with {} heads of {}, pools of {}, budget {}, {}{}{}{}{}{}, {} {} inputs near {}, {}",
      shape_.heads, shape_.size, shape_.pool, shape_.budget, named(Shape::weights, "weights, "),
      named(Shape::query_norm, "query norm, "), named(Shape::pool_norm, "pool norm, "),
      named(Shape::key_norm, "key norm, "), named(Shape::gates, "gates, "), rotation_.describe(),
      name_of(shape_.layout), kinds[static_cast<int>(shape_.inputs)], shape_.input_size,
      pass.describe());
}

}  // namespace spillway::conformance
