// attention: a paged KV cache with its history, on the device and in the reference.
#pragma once

#include <cmath>
#include <string>
#include <vector>

#include "conformance/kernels_heads.hpp"
#include "conformance/kernels_pages.hpp"
#include "conformance/kernels_suite.hpp"

namespace spillway::conformance {

struct AttentionShape {
  uint64_t head_size = 64;
  uint64_t heads = 4;
  uint64_t kv_heads = 2;
  int32_t cache_type = SPW_TYPE_KV_F16;
  bool rotary_halves = false;
  uint64_t unrotated = 0;  // elements of each head, for a partial rotary embedding
  bool norms = false;
  int32_t first_position = 0;
  float key_size = 1;  // queries shrink as keys grow, so that scores stay moderate
  float value_size = 1;
  Layout layout = Layout::dense;
  int32_t window = 0;  // slots that have left it are filled with NaN, and their pages dropped
  bool sinks = false;
  bool gated = false;
  float rotary_gain = 0;
  bool borrows = false;          // the keys and values that an operation in front stores
  uint64_t selected = 0;         // the width of a selection
  bool head_selections = false;  // each KV head has one
  uint64_t value_columns = 0;    // of a value head that is smaller than a key head
  float query_growth = 0;
  int32_t growth_period = 0;

  uint64_t out_size() const { return value_columns > 0 ? value_columns : head_size; }
};

class Attention {
 public:
  using Shape = AttentionShape;

  Attention(Rig& rig, const AttentionShape& shape, size_t sequences, uint64_t most_slots)
      : rig_(rig),
        shape_(shape),
        cache_(rig, random_,
               {shape.cache_type,
                spw_kv_slot_bytes(shape.cache_type, shape.kv_heads,
                                  (shape.head_size + shape.out_size()) / 2),
                shape.layout, shape.first_position, shape.window, shape.selected > 0},
               sequences, most_slots),
        rotation_((shape.head_size - shape.unrotated) / 2, shape.rotary_halves, shape.rotary_gain),
        keys_(shape.kv_heads),
        values_(shape.kv_heads) {
    if (shape.norms) {
      query_norm_ = random_matrix(random_, 1, shape.head_size, 0.3F, 1);
      key_norm_ = random_matrix(random_, 1, shape.head_size, 0.3F, 1);
    }
    if (shape.sinks) sinks_ = random_matrix(random_, 1, shape.heads, 2, 3);
  }

  // Runs a pass with new random tokens, holds it against the reference and returns its output.
  // With a `replay_key`, the operands keep the addresses and shapes of the first such pass.
  Matrix pass(const std::vector<Step>& steps, uint64_t replay_key = 0) {
    PagedCache::Pass pass = cache_.add_pass(steps);
    if (replay_key == 0 || replay_key != run_.replay_key) {
      run_ = rig_.prepare(allocate_operations(pass), replay_key);
    }
    const std::vector<spw_operand>& operands = run_.operations.back().operands;
    const std::vector<spw_operand>& storing = run_.operations.front().operands;
    const float query_size = 1 / shape_.key_size;
    Matrix queries = rig_.draw(random_, storing[SPW_ATTENTION_QUERY], query_size);
    if (shape_.borrows) queries = rig_.draw(random_, operands[SPW_ATTENTION_QUERY], query_size);
    const Matrix keys = rig_.draw(random_, storing[SPW_ATTENTION_KEY], shape_.key_size);
    const Matrix values = rig_.draw(random_, storing[SPW_ATTENTION_VALUE], shape_.value_size);
    std::vector<PagedCache::Pass> views(selections(), pass);
    if (shape_.selected > 0) {
      rig_.write_integers(operands[SPW_ATTENTION_SELECTION],
                          select_slots(random_, pass, views, shape_.selected));
    }
    const std::string what = describe(pass);
    cache_.submit(what, run_, SPW_ATTENTION_CACHE, pass);

    const uint64_t size = shape_.head_size;
    const uint64_t out_size = shape_.out_size();
    for (size_t t = 0; t < pass.tokens.size(); ++t) {
      for (uint64_t head = 0; head < shape_.kv_heads; ++head) {
        keys_[head].push_back(rotated_head(keys[t] + head * size, key_norm_, pass.positions[t]));
        values_[head].emplace_back(values[t] + head * out_size, out_size).round(shape_.cache_type);
      }
    }
    return rig_.verify(what, operands[SPW_ATTENTION_OUT], reference(views, queries));
  }

  // A pass that makes a long history cheaply, with few heads that see one slot each.
  void remember(const std::vector<Step>& steps) {
    const AttentionShape whole = shape_;
    shape_.heads = shape_.kv_heads;
    shape_.selected = 1;
    shape_.head_selections = false;
    pass(steps);
    shape_ = whole;
  }

  void keep_path(size_t sequence, int32_t node) { cache_.keep_path(sequence, node); }

 private:
  uint64_t selections() const { return shape_.head_selections ? shape_.kv_heads : 1; }

  std::vector<spw::Operation> allocate_operations(const PagedCache::Pass& pass) {
    const uint64_t tokens = pass.tokens.size();
    const auto heads = [&](uint64_t count) {
      return rig_.matrix(tokens, count * shape_.head_size, shape_.layout);
    };
    const auto values = [&](uint64_t count) {
      return rig_.matrix(tokens, count * shape_.out_size(), shape_.layout);
    };
    const uint64_t query_heads = shape_.heads * (shape_.gated ? 2 : 1);
    spw::Operation storing{
        SPW_ATTENTION,
        {values(shape_.heads), heads(query_heads), heads(shape_.kv_heads), values(shape_.kv_heads)},
        {{"head_size", static_cast<double>(shape_.head_size)},
         {"scale", score_scale(shape_.head_size)},
         {"epsilon", head_epsilon},
         {"rotary_halves", shape_.rotary_halves ? 1.0 : 0.0},
         {"rotary_gain", shape_.rotary_gain},
         {"window", static_cast<double>(shape_.window)},
         {"gated", shape_.gated ? 1.0 : 0.0},
         cache_.slot_bound()}};
    add_unless_zero(storing, "head_selections", shape_.head_selections ? 1 : 0);
    add_unless_zero(storing, "value_size", static_cast<double>(shape_.value_columns));
    add_unless_zero(storing, "query_growth", shape_.query_growth);
    add_unless_zero(storing, "growth_period", shape_.growth_period);
    cache_.append_operands(pass, storing.operands);
    for (const Matrix* given : {&rotation_.frequencies, &query_norm_, &key_norm_, &sinks_}) {
      storing.operands.push_back(rig_.matrix(*given, shape_.layout));
    }
    if (shape_.selected > 0) {
      storing.operands.push_back(rig_.place(
          spw::integers(nullptr, tokens, selections() * shape_.selected), shape_.layout));
    }
    if (!shape_.borrows) return {storing};
    spw::Operation borrowing = storing;
    borrowing.operands[SPW_ATTENTION_OUT] = values(shape_.heads);
    borrowing.operands[SPW_ATTENTION_QUERY] = heads(query_heads);
    for (const int index : {SPW_ATTENTION_KEY, SPW_ATTENTION_VALUE, SPW_ATTENTION_KEY_NORM}) {
      borrowing.operands[index] = spw::absent;
    }
    borrowing.attributes.push_back({"kv_heads", static_cast<double>(shape_.kv_heads)});
    return {storing, borrowing};
  }

  Head rotated_head(const float* in, const Matrix& norm, int32_t position) const {
    Head head(in, shape_.head_size);
    head.normalise(norm);
    head.rotate(rotation_, position);
    head.round(shape_.cache_type);
    return head;
  }

  Head query_head(const float* in, int32_t position) const {
    Head query = rotated_head(in, query_norm_, position);
    if (shape_.query_growth == 0) return query;
    const int32_t periods = position / shape_.growth_period;
    const double growth = 1 + shape_.query_growth * std::log(1.0 + periods);
    for (double& value : query.values) value *= growth;
    for (double& variance : query.variances) variance *= square(growth);
    return query;
  }

  // There is a view of the pass for each KV head, or one for all.
  Table<Expected> reference(std::span<const PagedCache::Pass> views, const Matrix& queries) {
    const PagedCache::Pass& pass = views[0];
    const uint64_t size = shape_.head_size;
    const uint64_t out_size = shape_.out_size();
    const uint64_t thinning = thinning_of(pass, shape_.heads * size);
    Table<Expected> expected = any_finite_values(queries.rows, shape_.heads * out_size);
    for (size_t t = 0; t < pass.tokens.size(); ++t) {
      for (uint64_t head = 0; head < shape_.heads; ++head) {
        if (random_.below(thinning) != 0) continue;
        const uint64_t kv_head = head / (shape_.heads / shape_.kv_heads);
        const float* query = queries[t] + head * size * (shape_.gated ? 2 : 1);
        const std::span out(expected[t] + head * out_size, out_size);
        const PagedCache::Token& token = views[kv_head % views.size()].tokens[t];
        attend(
            query_head(query, pass.positions[t]),
            {seen_by(token, keys_[kv_head]), seen_by(token, values_[kv_head]), shape_.value_size},
            shape_.sinks ? std::exp(sinks_[0][head]) : 0.0, out);
        for (uint64_t i = 0; i < size && shape_.gated; ++i) {
          out[i].value *= logistic(query[size + i]);
          out[i].bound *= logistic(query[size + i]);
        }
      }
    }
    return expected;
  }

  std::string describe(const PagedCache::Pass& pass) const {
    return fmt::format(
        "attention with {} heads, {} KV heads, keys of {}, values of {}, {} cache, {}, {}norms, {} "
        "operands, "
        "positions from {}, keys near {}, values near {}, window {}, {} selections of {}, query "
        "growth {} per {}, {}{}{}{}",
        shape_.heads, shape_.kv_heads, shape_.head_size, shape_.out_size(),
        shape_.cache_type == SPW_TYPE_KV_Q8 ? "Q8" : "F16", rotation_.describe(),
        shape_.norms ? "" : "no ", name_of(shape_.layout), shape_.first_position, shape_.key_size,
        shape_.value_size, shape_.window, selections(), shape_.selected, shape_.query_growth,
        shape_.growth_period, shape_.sinks ? "sinks, " : "", shape_.gated ? "gates, " : "",
        shape_.borrows ? "borrowed slots, " : "", pass.describe());
  }

  Rig& rig_;
  AttentionShape shape_;
  Random random_{7};
  PagedCache cache_;
  Rotation rotation_;
  std::vector<std::vector<Head>> keys_;  // for each KV head, by the token's number
  std::vector<std::vector<Head>> values_;
  Matrix query_norm_;
  Matrix key_norm_;
  Matrix sinks_;
  Rig::Run run_;
};

}  // namespace spillway::conformance
