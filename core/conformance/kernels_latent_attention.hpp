// latent_attention: a paged cache of latents, on the device and in the reference.
#pragma once

#include <algorithm>
#include <cmath>
#include <string>
#include <vector>

#include "conformance/kernels_heads.hpp"
#include "conformance/kernels_pages.hpp"
#include "spillway/sparse_operations.h"

namespace spillway::conformance {

struct LatentShape {
  uint64_t heads = 4;
  uint64_t latent = 64;
  uint64_t pairs = 8;
  uint64_t unread = 16;   // columns at the front of each query head, which hold NaN
  uint64_t selected = 0;  // the width of a selection
  bool in_place = false;  // `out` is `absorbed`
  Layout layout = Layout::dense;
  float rotary_gain = 0;
  float key_size = 1;  // queries shrink as keys grow, so that scores stay moderate

  uint64_t key_columns() const { return latent + 2 * pairs; }
  uint64_t query_columns() const { return unread + 2 * pairs; }
};

class LatentAttention {
 public:
  using Shape = LatentShape;

  LatentAttention(Rig& rig, const LatentShape& shape, size_t sequences, uint64_t most_slots)
      : rig_(rig),
        shape_(shape),
        cache_(rig, random_,
               {SPW_TYPE_KV_F16, spw_cached_vector_bytes(shape.key_columns()), shape.layout},
               sequences, most_slots),
        rotation_(shape.pairs, false, shape.rotary_gain),
        norm_(random_matrix(random_, 1, shape.latent, 0.3F * shape.key_size, shape.key_size)) {}

  // As `Attention::pass`.
  Matrix pass(const std::vector<Step>& steps, uint64_t replay_key = 0) {
    PagedCache::Pass pass = cache_.add_pass(steps);
    if (replay_key == 0 || replay_key != run_.replay_key) {
      run_ = rig_.prepare({allocate_operation(pass)}, replay_key);
    }
    const std::vector<spw_operand>& operands = run_.operations[0].operands;
    const uint64_t tokens = pass.tokens.size();
    const Matrix absorbed = rig_.draw(random_, operands[SPW_LATENT_ABSORBED], 1 / shape_.key_size);
    Matrix queries =
        random_matrix(random_, tokens, shape_.heads * shape_.query_columns(), 1 / shape_.key_size);
    for (uint64_t head = 0; head < tokens * shape_.heads; ++head) {
      std::fill_n(queries[0] + head * shape_.query_columns(), shape_.unread, std::nanf(""));
    }
    Matrix keys = random_matrix(random_, tokens, shape_.key_columns(), shape_.key_size);
    for (uint64_t t = 0; t < tokens; ++t) {
      // The norm gives the latent its size.
      for (float& value : std::span(keys[t], shape_.latent)) value *= 0.6F / shape_.key_size;
      Head& key = keys_.emplace_back(keys[t], keys.columns);
      key.normalise(norm_);
      key.rotate(rotation_, pass.positions[t], shape_.latent);
      key.round();
    }
    rig_.write(operands[SPW_LATENT_QUERY], queries);
    rig_.write(operands[SPW_LATENT_KEY], keys);
    if (shape_.selected > 0) {
      rig_.write_integers(operands[SPW_LATENT_SELECTION],
                          select_slots(random_, pass, shape_.selected));
    }
    const std::string what = describe(pass);
    cache_.submit(what, run_, SPW_LATENT_CACHE, pass);
    return rig_.verify(what, operands[SPW_LATENT_OUT], reference(pass, absorbed, queries));
  }

  // A pass that makes a long history cheaply, with one head that sees one slot.
  void remember(const std::vector<Step>& steps) {
    const LatentShape whole = shape_;
    shape_.heads = shape_.selected = 1;
    pass(steps);
    shape_ = whole;
  }

  void keep_path(size_t sequence, int32_t node) { cache_.keep_path(sequence, node); }

 private:
  spw::Operation allocate_operation(const PagedCache::Pass& pass) {
    const uint64_t tokens = pass.tokens.size();
    const Layout layout = shape_.layout;
    const auto rows = [&](uint64_t columns) { return rig_.matrix(tokens, columns, layout); };
    const spw_operand out = rows(shape_.heads * shape_.latent);
    std::vector<spw_operand> operands{out, shape_.in_place ? out : rows(out.columns),
                                      rows(shape_.heads * shape_.query_columns()),
                                      rows(shape_.key_columns())};
    cache_.append_operands(pass, operands);
    operands.push_back(rig_.matrix(rotation_.frequencies, layout));
    operands.push_back(rig_.matrix(norm_, layout));
    if (shape_.selected > 0) {
      operands.push_back(rig_.place(spw::integers(nullptr, tokens, shape_.selected), layout));
    }
    return {SPW_LATENT_ATTENTION,
            operands,
            {{"scale", score_scale(shape_.key_columns())},
             {"epsilon", head_epsilon},
             {"rotary_gain", shape_.rotary_gain},
             cache_.slot_bound()}};
  }

  Table<Expected> reference(const PagedCache::Pass& pass, const Matrix& absorbed,
                            const Matrix& queries) {
    const uint64_t latent = shape_.latent;
    const uint64_t thinning = thinning_of(pass, shape_.heads * shape_.key_columns());
    Table<Expected> expected = any_finite_values(absorbed.rows, absorbed.columns);
    for (size_t t = 0; t < pass.tokens.size(); ++t) {
      const std::vector<const Head*> seen = seen_by(pass.tokens[t], keys_);
      for (uint64_t head = 0; head < shape_.heads; ++head) {
        if (random_.below(thinning) != 0) continue;
        Head query(shape_.key_columns());
        std::copy_n(absorbed[t] + head * latent, latent, query.values.data());
        std::copy_n(queries[t] + head * shape_.query_columns() + shape_.unread, 2 * shape_.pairs,
                    query.values.data() + latent);
        query.rotate(rotation_, pass.positions[t], latent);
        query.round();
        attend(query, {seen, seen, shape_.key_size}, 0, {expected[t] + head * latent, latent});
      }
    }
    return expected;
  }

  std::string describe(const PagedCache::Pass& pass) const {
    return fmt::format(
        "latent_attention{} with {} heads of {}, latent {}, {}, selection {}, {} operands, keys "
        "near {}, {}",
        shape_.in_place ? " in place" : "", shape_.heads, shape_.query_columns(), shape_.latent,
        rotation_.describe(), shape_.selected, name_of(shape_.layout), shape_.key_size,
        pass.describe());
  }

  Rig& rig_;
  LatentShape shape_;
  Random random_{13};
  PagedCache cache_;
  Rotation rotation_;
  Matrix norm_;
  std::vector<Head> keys_;  // by the token's number
  Rig::Run run_;
};

}  // namespace spillway::conformance
