// index_blocks: a paged cache of keys, on the device and in the reference, and its cases.
#include <algorithm>
#include <cmath>

#include "conformance/kernels_indexers.hpp"
#include "conformance/kernels_paged_passes.hpp"
#include "spillway/sparse_operations.h"

namespace spillway::conformance {
namespace {

struct BlockShape {
  uint64_t heads = 2;
  uint64_t size = 32;
  uint64_t block = 4;
  uint64_t blocks = 4;
  uint64_t local = 1;
  uint64_t pairs = 4;
  bool rotary_halves = false;
  float rotary_gain = 0;
  Layout layout = Layout::dense;
  float norm_size = 1;
  IndexInputs inputs = IndexInputs::bell;

  uint64_t list_length() const { return blocks * block; }
};

class BlockIndex {
 public:
  using Shape = BlockShape;

  BlockIndex(Rig& rig, const BlockShape& shape, size_t sequences, uint64_t most_slots)
      : rig_(rig),
        shape_(shape),
        cache_(rig, random_, {SPW_TYPE_KV_F16, spw_cached_vector_bytes(shape.size), shape.layout},
               sequences, most_slots),
        rotation_(shape.pairs, shape.rotary_halves, shape.rotary_gain),
        query_norm_(random_matrix(random_, 1, shape.size, shape.norm_size / 2, shape.norm_size)),
        key_norm_(random_matrix(random_, 1, shape.size, shape.norm_size / 2, shape.norm_size)) {
    if (repeats(shape.inputs)) rotation_.stop();
  }

  // As `Index::pass`.
  Matrix pass(const std::vector<Step>& steps, uint64_t replay_key = 0) {
    const PagedCache::Pass pass = cache_.add_pass(steps);
    if (replay_key == 0 || replay_key != run_.replay_key) {
      run_ = rig_.prepare({allocate_operation(pass)}, replay_key);
    }
    const std::vector<spw_operand>& operands = run_.operations[0].operands;
    const Matrix queries = draw_queries(pass);
    rig_.write(operands[SPW_BLOCKS_QUERY], queries);
    rig_.write(operands[SPW_BLOCKS_KEY], draw_keys(pass));
    mark_unwritten(rig_, operands[SPW_BLOCKS_OUT]);
    const std::string what = describe(pass);
    cache_.submit(what, run_, SPW_BLOCKS_CACHE, pass);
    const Table<int32_t> rows = rig_.read_integers(operands[SPW_BLOCKS_OUT]);
    rig_.expect_margins_untouched(what);
    expect_best_blocks(what, pass, queries, rows);
    return as_floats(rows);
  }

  // A pass that makes a long history cheaply, with one head that takes one block.
  void remember(const std::vector<Step>& steps) {
    const BlockShape whole = shape_;
    shape_.heads = shape_.blocks = shape_.local = 1;
    pass(steps);
    shape_ = whole;
  }

  void keep_path(size_t sequence, int32_t node) { cache_.keep_path(sequence, node); }

 private:
  spw::Operation allocate_operation(const PagedCache::Pass& pass) {
    const uint64_t tokens = pass.tokens.size();
    const Layout layout = shape_.layout;
    std::vector<spw_operand> operands{
        rig_.place(spw::integers(nullptr, tokens, shape_.heads * shape_.list_length()), layout),
        rig_.matrix(tokens, shape_.heads * shape_.size, layout),
        rig_.matrix(tokens, shape_.size, layout)};
    cache_.append_operands(pass, operands);
    for (const Matrix* values : {&rotation_.frequencies, &query_norm_, &key_norm_}) {
      operands.push_back(rig_.matrix(*values, layout));
    }
    return {SPW_INDEX_BLOCKS,
            operands,
            {{"block", static_cast<double>(shape_.block)},
             {"blocks", static_cast<double>(shape_.blocks)},
             {"local", static_cast<double>(shape_.local)},
             {"epsilon", head_epsilon},
             {"rotary_halves", shape_.rotary_halves ? 1.0 : 0.0},
             {"rotary_gain", shape_.rotary_gain},
             cache_.slot_bound()}};
  }

  Matrix draw_queries(const PagedCache::Pass& pass) {
    Matrix queries = random_matrix(random_, pass.tokens.size(), shape_.heads * shape_.size, 0.6F);
    for (uint64_t t = 0; t < queries.rows && shape_.inputs == IndexInputs::degenerate; ++t) {
      make_degenerate(pass.positions[t], {queries[t] + t % shape_.heads * shape_.size, shape_.size},
                      {});
    }
    return queries;
  }

  // And remembers them. They differ in size, so that their norm decides.
  Matrix draw_keys(const PagedCache::Pass& pass) {
    Matrix keys(pass.tokens.size(), shape_.size);
    for (uint64_t t = 0; t < keys.rows; ++t) {
      Random random = key_source(random_, shape_.inputs, pass.positions[t], shape_.block);
      const float key_size = random.uniform(0.2F, 1);
      for (float& value : std::span(keys[t], keys.columns)) {
        value = key_size * (random.bell() + key_noise(random_, shape_.inputs));
      }
      keys_.push_back(rotated_head(keys[t], key_norm_, pass.positions[t]));
    }
    return keys;
  }

  Head rotated_head(const float* in, const Matrix& norm, int32_t position) const {
    Head head(in, shape_.size);
    head.normalise(norm);
    head.rotate(rotation_, position);
    head.round();
    return head;
  }

  // The largest product lies between the largest of the lower bounds and that of the upper ones.
  Expected score(const Head& query, const PagedCache::Token& token, uint64_t block) const {
    double least = -INFINITY;
    double most = -INFINITY;
    const uint64_t end = std::min((block + 1) * shape_.block, token.visible.size());
    for (uint64_t position = block * shape_.block; position < end; ++position) {
      const auto [product, variance] = product_of(query, keys_[token.number_of_visible(position)]);
      if (std::isnan(product)) continue;
      least = std::max(least, product - deviations * std::sqrt(variance));
      most = std::max(most, product + deviations * std::sqrt(variance));
    }
    return {(least + most) / 2, least < most ? (most - least) / 2 : 0};
  }

  void expect_best_blocks(const std::string& what, const PagedCache::Pass& pass,
                          const Matrix& queries, const Table<int32_t>& rows) {
    const uint64_t thinning = thinning_of(pass, shape_.heads * shape_.size);
    const uint64_t length = shape_.list_length();
    for (size_t t = 0; t < pass.tokens.size(); ++t) {
      const PagedCache::Token& token = pass.tokens[t];
      const uint64_t blocks = spw::divide_up(token.visible.size(), shape_.block);
      const PoolChoice choice{shape_.block, blocks - std::min(blocks, shape_.local),
                              shape_.blocks - shape_.local};
      for (uint64_t head = 0; head < shape_.heads; ++head) {
        const std::string place =
            fmt::format("{}, head {} of token {} at position {}", what, head, t, pass.positions[t]);
        const std::vector<bool> listed =
            pools_listed(place, {rows[t] + head * length, length}, token.visible, choice);
        const bool checked = t + 1 == pass.tokens.size() || random_.below(thinning) == 0;
        if (!checked || !choice.leaves_some()) continue;
        const Head query =
            rotated_head(queries[t] + head * shape_.size, query_norm_, pass.positions[t]);
        std::vector<Expected> scores(choice.candidates);
        for (uint64_t i = 0; i < scores.size(); ++i) scores[i] = score(query, token, i);
        expect_best_pools(place, listed, scores);
      }
    }
  }

  std::string describe(const PagedCache::Pass& pass) const {
    return fmt::format(
        "index_blocks with {} heads of {}, {} blocks of {} with {} local, {}, {} {} inputs, norms "
        "near {}, {}",
        shape_.heads, shape_.size, shape_.blocks, shape_.block, shape_.local, rotation_.describe(),
        name_of(shape_.layout), name_of(shape_.inputs), shape_.norm_size, pass.describe());
  }

  Rig& rig_;
  BlockShape shape_;
  Random random_{19};
  PagedCache cache_;
  Rotation rotation_;
  Matrix query_norm_;
  Matrix key_norm_;
  std::vector<Head> keys_;  // by the token's number
  Rig::Run run_;
};

void index_many_blocks(KernelSet& kernels, const BlockShape& shape) {
  Rig rig(kernels);
  BlockIndex index(rig, shape, 2, 3072);
  index.remember({{0, 2040}});
  index.pass({{0, 30}});  // outgrows the budget
  index.remember({{0, 872}});
  for (const int32_t tokens : {1, 1, 1, 17}) index.pass({{0, tokens}});
  index.pass({{1, 9}, {0, 5, {-1, 0, -1, 2, 3}}});
}

}  // namespace

void add_block_index_cases(KernelSuite& suite) {
  add_paged_cases<BlockIndex>(suite, "BlockIndex",
                              {{4, 128, 8, 4, 1, 32, true},
                               {2, 32, 16, 3, 0, 16},
                               {3, 22, 3, 7, 2, 4, false, 1.35F, Layout::awkward}});

  suite.add_for_shapes("BlockIndexTakesAnyShape", grow_long_branches<BlockIndex>,
                       {{1, 2, 1, 1, 0, 1},
                        {2, 6, 7, 3, 3, 1},
                        {1, 16, 64, 2, 1},
                        {2, 16, 100, 1, 0},
                        {17, 16, 5, 6},
                        {2, 256, 32, 3, 1, 64, true},
                        {2, 130, 2, 300}});

  suite.add_for_shapes("BlockIndexTakesHugeAndTinyValues", prompt_then_decode<BlockIndex>,
                       {{.size = 128, .norm_size = 1e7F}, {.norm_size = 1e-7F}});

  const auto add_for_inputs = [&](const char* name, IndexInputs inputs) {
    std::vector<BlockShape> shapes{{1, 16, 1, 100, 0}, {4, 128, 32, 6, 1}};
    for (BlockShape& shape : shapes) shape.inputs = inputs;
    suite.add_for_shapes(name, cross_large_pools<BlockIndex>, shapes);
  };
  add_for_inputs("BlockIndexChoosesTheEarlierOfEqualBlocks", IndexInputs::repeated);
  add_for_inputs("BlockIndexKeepsToItsBudgetAmongNearTies", IndexInputs::nearly_repeated);
  add_for_inputs("BlockIndexTakesZeroAndNanScores", IndexInputs::degenerate);

  suite.add_for_shapes("BlockIndexTakesTheShapeOfMinimax", index_many_blocks,
                       {{4, 128, 128, 16, 1, 32, true}});
}

}  // namespace spillway::conformance
