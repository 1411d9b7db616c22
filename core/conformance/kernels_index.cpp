#include "conformance/kernels_index.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "spillway/formats.hpp"

namespace spillway::conformance {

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
  mark_unwritten(rig_, out);
  const std::string what = describe(pass);
  cache_.submit(what, run_, SPW_INDEX_CACHE, pass);
  const Table<int32_t> rows = rig_.read_integers(out);
  rig_.expect_margins_untouched(what);

  const uint64_t thinning =
      thinning_of(pass, spw::divide_up(shape_.heads * shape_.size, shape_.pool));
  for (size_t t = 0; t < pass.tokens.size(); ++t) {
    const PagedCache::Token& token = pass.tokens[t];
    store(inputs, t, token);
    const std::string place =
        fmt::format("{}, token {} at position {}", what, t, pass.positions[t]);
    const PoolChoice choice{shape_.pool, token.visible.size() / shape_.pool,
                            shape_.budget / shape_.pool};
    const std::vector<bool> listed =
        pools_listed(place, {rows[t], rows.columns}, token.visible, choice);
    const bool checked = t + 1 == pass.tokens.size() || random_.below(thinning) == 0;
    if (checked && choice.leaves_some()) {
      expect_best_pools(place, listed, scores(inputs, t, token));
    }
  }
  return as_floats(rows);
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
  for (uint64_t t = 0; t < tokens; ++t) {
    const uint64_t position = pass.positions[t];
    Random random = key_source(random_, shape_.inputs, position, shape_.pool);
    // Keys differ in their mean and their size, and some gates are beyond exp.
    const float mean = random.bell() / 2;
    const float key_size = shape_.input_size * random.uniform(0.5F, 1.5F);
    for (uint64_t i = 0; i < size; ++i) {
      inputs.keys[t][i] = key_size * (mean + random.bell() + key_noise(random_, shape_.inputs));
      if (inputs.gates.rows > 0)
        inputs.gates[t][i] = 1.5F * random.bell() + (i == 1 ? 100.0F : 0.0F);
    }
    if (shape_.inputs != IndexInputs::degenerate) continue;
    make_degenerate(position, {inputs.queries[t], inputs.queries.columns},
                    {inputs.weights[t], inputs.weights.columns});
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
  std::vector<PoolTerm> terms;
  for (size_t place = 0; place < shape_.pool; ++place) {
    const Slot& slot = slots_[last.number_of_visible(first + place)];
    terms.push_back({&slot.key, &slot.gates, pool_bias_.rows > 0 ? pool_bias_[place] : nullptr});
  }
  Head key = pool_terms(terms, shape_.size);
  key.normalise(pool_norm_);
  key.rotate(rotation_, static_cast<int32_t>(first));
  key.round();
  return key;
}

// Step 5.
std::vector<Expected> Index::scores(const Inputs& inputs, size_t t,
                                    const PagedCache::Token& token) const {
  std::vector<Head> queries;
  for (uint64_t head = 0; head < shape_.heads; ++head) {
    Head& query = queries.emplace_back(inputs.queries[t] + head * shape_.size, shape_.size);
    query.normalise(query_norm_);
    query.rotate(rotation_, static_cast<int32_t>(token.visible.size()) - 1);
    query.round();
  }
  std::vector<const Head*> keys;
  for (size_t last = shape_.pool - 1; last < token.visible.size(); last += shape_.pool) {
    keys.push_back(&slots_[token.number_of_visible(last)].pool_key);
  }
  return weighted_scores(queries, inputs.weights.rows > 0 ? inputs.weights[t] : nullptr, keys);
}

std::string Index::describe(const PagedCache::Pass& pass) const {
  const auto named = [&](Shape::Part part, const char* name) {
    return shape_.has(part) ? name : "";
  };
  return fmt::format(
      "index with {} heads of {}, pools of {}, budget {}, {}{}{}{}{}{}, {} {} inputs near {}, {}",
      shape_.heads, shape_.size, shape_.pool, shape_.budget, named(Shape::weights, "weights, "),
      named(Shape::query_norm, "query norm, "), named(Shape::pool_norm, "pool norm, "),
      named(Shape::key_norm, "key norm, "), named(Shape::gates, "gates, "), rotation_.describe(),
      name_of(shape_.layout), name_of(shape_.inputs), shape_.input_size, pass.describe());
}

}  // namespace spillway::conformance
