#include "conformance/kernels_compress.hpp"

#include <cmath>
#include <numeric>

namespace spillway::conformance {

std::string EntryShape::describe() const {
  return fmt::format(
      "entries of {} from {}pools of {}, {} rotary pairs, {} {} inputs near {}, norms near {}",
      size, overlaps ? "overlapping " : "", pool, pairs, name_of(layout), name_of(inputs),
      input_size, norm_size);
}

Compressor::Compressor(Rig& rig, const EntryShape& shape, size_t sequences, uint64_t most_slots)
    : rig_(rig),
      shape_(shape),
      cache_(rig, random_,
             {SPW_TYPE_KV_F16, 2 * spw_cached_vector_bytes(shape.width()), shape.layout, 0,
              static_cast<int32_t>(shape.width() / shape.size * shape.pool)},
             sequences, most_slots),
      entry_cache_(rig, random_,
                   {SPW_TYPE_KV_F16, spw_entry_slot_bytes(shape.size, shape.pool), shape.layout},
                   sequences, most_slots),
      rotation_(shape.pairs, false, 0),
      bias_(random_matrix(random_, shape.pool, shape.width())),
      norm_(random_matrix(random_, 1, shape.size, 0.3F * shape.norm_size, shape.norm_size)) {
  if (repeats(shape.inputs)) rotation_.stop();
}

PagedCache::Pass Compressor::pass(const std::vector<Step>& steps, uint64_t replay_key) {
  const PagedCache::Pass pass = cache_.add_pass(steps);
  PagedCache::Pass entries = entry_cache_.add_pass(steps);
  // The reader's run has the key itself.
  const uint64_t own_key = replay_key == 0 ? 0 : ~replay_key;
  if (own_key == 0 || own_key != run_.replay_key) {
    run_ = rig_.prepare({allocate_operation(pass, entries)}, own_key);
  }
  draw(pass);
  for (PagedCache::Token& token : entries.tokens) {
    if ((token.slot + 1) % shape_.pool != 0) continue;
    token.stored_slots = static_cast<int32_t>(spw_entry_slots(shape_.pool));
    slots_[token.sequence->slots[token.slot]].entry = entry(token);
  }
  const std::string what = fmt::format("compress to {}, {}", shape_.describe(), pass.describe());
  rig_.write(run_.operations[0].operands[SPW_COMPRESS_ENTRY_TABLES].data, entries.tables);
  entry_cache_.watch(what + ", entries", entries,
                     [&] { cache_.submit(what, run_, SPW_COMPRESS_CACHE, pass); });
  expect_other_slots_zeroed(what, entries);
  if (shape_.with_out) expect_out(what, entries);

  for (PagedCache::Token& token : entries.tokens) {
    token.visible.resize((token.slot + 1) / shape_.pool);
    std::iota(token.visible.begin(), token.visible.end(), 0);
  }
  return entries;
}

std::vector<const Head*> Compressor::entries_of(const PagedCache::Token& token) const {
  std::vector<const Head*> entries;
  for (const int32_t number : token.visible) {
    entries.push_back(&slots_[token.sequence->slots[(number + 1) * shape_.pool - 1]].entry);
  }
  return entries;
}

PagedCache::Pass Compressor::in_slots(PagedCache::Pass pass) const {
  const uint64_t each = spw_entry_slots(shape_.pool);
  for (PagedCache::Token& token : pass.tokens) {
    std::vector<int32_t> slots(token.visible.size() * each);
    for (size_t i = 0; i < token.visible.size(); ++i) {
      std::iota(slots.data() + i * each, slots.data() + (i + 1) * each,
                spw_entry_slot(token.visible[i], shape_.pool));
    }
    token.visible = std::move(slots);
    token.stored_slots = 0;
  }
  return pass;
}

spw::Operation Compressor::allocate_operation(const PagedCache::Pass& pass,
                                              const PagedCache::Pass& entries) {
  const auto inputs = [&] {
    return rig_.matrix(pass.tokens.size(), shape_.width(), shape_.layout);
  };
  std::vector<spw_operand> operands{inputs(), inputs()};
  cache_.append_operands(pass, operands);
  entry_cache_.append_cache_and_tables(entries, operands);
  operands.insert(operands.end(), {rig_.matrix(rotation_.frequencies, shape_.layout),
                                   rig_.matrix(bias_), rig_.matrix(norm_, shape_.layout)});
  if (shape_.with_out)
    operands.push_back(rig_.matrix(pass.tokens.size(), shape_.size, shape_.layout));
  return {SPW_COMPRESS,
          operands,
          {{"pool", static_cast<double>(shape_.pool)}, {"epsilon", head_epsilon}}};
}

// Step 1. Tokens differ in the size of their values, and some gates are beyond exp.
void Compressor::draw(const PagedCache::Pass& pass) {
  Matrix values(pass.tokens.size(), shape_.width());
  Matrix gates(values.rows, values.columns);
  for (uint64_t t = 0; t < values.rows; ++t) {
    Random random = key_source(random_, shape_.inputs, pass.positions[t], shape_.pool);
    const float value_size = shape_.input_size * random.uniform(0.5F, 1.5F);
    for (uint64_t i = 0; i < values.columns; ++i) {
      values[t][i] = value_size * (random.bell() + key_noise(random_, shape_.inputs));
      gates[t][i] = 1.5F * random.bell() + (i % shape_.size == 17 ? 100.0F : 0.0F);
    }
    slots_.push_back({{values[t], values.columns}, {gates[t], gates.columns}, Head()});
    slots_.back().values.round(SPW_TYPE_KV_F16, f16_step);
    slots_.back().gates.round(SPW_TYPE_KV_F16, f16_step);
  }
  rig_.write(run_.operations[0].operands[SPW_COMPRESS_VALUES], values);
  rig_.write(run_.operations[0].operands[SPW_COMPRESS_GATES], gates);
}

// Steps 2 and 3.
Head Compressor::unturned_entry(const PagedCache::Token& last) const {
  const uint64_t first = last.slot + 1 - shape_.pool;
  std::vector<PoolTerm> terms;
  const auto add_pool = [&](uint64_t start, uint64_t column) {
    for (uint64_t place = 0; place < shape_.pool; ++place) {
      const Slot& slot = slots_[last.sequence->slots[start + place]];
      terms.push_back({&slot.values, &slot.gates, bias_[place], column});
    }
  };
  add_pool(first, shape_.width() - shape_.size);
  if (shape_.overlaps && first > 0) add_pool(first - shape_.pool, 0);
  Head pooled = pool_terms(terms, shape_.size);
  pooled.normalise(norm_);
  return pooled;
}

Head Compressor::entry(const PagedCache::Token& last) const {
  Head pooled = unturned_entry(last);
  pooled.rotate_last(rotation_, static_cast<int32_t>(last.slot + 1 - shape_.pool));
  pooled.round();
  return pooled;
}

void Compressor::expect_out(const std::string& what, const PagedCache::Pass& entries) {
  Table<Expected> expected(entries.tokens.size(), shape_.size);
  for (size_t t = 0; t < expected.rows; ++t) {
    if ((entries.tokens[t].slot + 1) % shape_.pool != 0) continue;
    Head pooled = unturned_entry(entries.tokens[t]);
    pooled.round(SPW_TYPE_KV_F16, f16_step);
    for (size_t i = 0; i < expected.columns; ++i) {
      expected[t][i] = {pooled.values[i], deviations * std::sqrt(pooled.variances[i])};
    }
  }
  rig_.verify(what + ", out", run_.operations[0].operands[SPW_COMPRESS_OUT], expected);
}

void Compressor::expect_other_slots_zeroed(const std::string& what,
                                           const PagedCache::Pass& entries) {
  for (const PagedCache::Token& token : entries.tokens) {
    const uint64_t own_entry = token.slot / shape_.pool;
    const bool whole = own_entry < token.sequence->slots.size() / shape_.pool;
    if (whole && static_cast<uint64_t>(token.slot) >= spw_entry_slot(own_entry, shape_.pool))
      continue;
    const std::vector<uint8_t> bytes = entry_cache_.read_slot(token);
    expect_same_bytes(fmt::format("{}: slot {} among the entries", what, token.slot), bytes,
                      std::vector<uint8_t>(bytes.size()));
  }
}

}  // namespace spillway::conformance
