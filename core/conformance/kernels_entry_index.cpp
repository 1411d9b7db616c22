// index_entries, over the entries that `compress` has stored, and its cases.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "conformance/kernels_compress.hpp"
#include "conformance/kernels_paged_passes.hpp"

namespace spillway::conformance {
namespace {

struct EntryIndexShape {
  uint64_t heads = 4;
  uint64_t chosen = 5;
  EntryShape entries = {};
  uint64_t candidates = 0;
  uint64_t block = 0;
  bool picks = false;
};

class EntryIndex {
 public:
  using Shape = EntryIndexShape;

  EntryIndex(Rig& rig, const Shape& shape, size_t sequences, uint64_t most_slots)
      : rig_(rig),
        shape_(shape),
        compressor_(rig, shape.entries, sequences, most_slots),
        rotation_(shape.entries.pairs, false, 0) {}

  // As `Index::pass`.
  Matrix pass(const std::vector<Step>& steps, uint64_t replay_key = 0) {
    PagedCache::Pass pass = compressor_.pass(steps, replay_key);
    if (replay_key == 0 || replay_key != run_.replay_key) {
      run_ = rig_.prepare({allocate_operation(pass)}, replay_key);
    }
    const std::vector<spw_operand>& operands = run_.operations[0].operands;
    const uint64_t tokens = pass.tokens.size();
    Matrix queries = random_matrix(random_, tokens, shape_.heads * shape_.entries.size,
                                   shape_.entries.norm_size);
    Matrix weights = random_matrix(random_, tokens, shape_.heads, 1, 0.5F);
    for (uint64_t t = 0; t < tokens && shape_.entries.inputs == IndexInputs::degenerate; ++t) {
      make_degenerate(pass.positions[t], {queries[t], queries.columns},
                      {weights[t], weights.columns});
    }
    rig_.write(operands[SPW_ENTRIES_QUERY], queries);
    rig_.write(operands[SPW_ENTRIES_WEIGHTS], weights);
    mark_unwritten(rig_, operands[SPW_ENTRIES_OUT]);
    const std::string what =
        fmt::format("index_entries with {} heads that choose {} {}, {}", shape_.heads,
                    shape_.chosen, shape_.entries.describe(), pass.describe());
    const PagedCache::Pass in_slots = compressor_.in_slots(pass);
    if (shape_.picks) {
      mark_unwritten(rig_, operands[SPW_ENTRIES_CANDIDATES]);
    } else if (shape_.candidates > 0) {
      rig_.write_integers(operands[SPW_ENTRIES_CANDIDATES], keep_random_blocks(pass));
    }
    compressor_.entry_cache().submit(what, run_, SPW_ENTRIES_CACHE, in_slots);
    const Table<int32_t> picked =
        shape_.picks ? rig_.read_integers(operands[SPW_ENTRIES_CANDIDATES]) : Table<int32_t>();
    const Table<int32_t> rows = rig_.read_integers(operands[SPW_ENTRIES_OUT]);
    rig_.expect_margins_untouched(what);

    const uint64_t thinning = thinning_of(pass, queries.columns);
    for (size_t t = 0; t < tokens; ++t) {
      const PagedCache::Token& token = pass.tokens[t];
      const std::string place = fmt::format("{}, token {} at position {}", what, t, token.slot);
      const PoolChoice choice{1, token.visible.size(), shape_.chosen};
      const std::vector<bool> listed =
          pools_listed(place, {rows[t], rows.columns}, token.visible, choice);
      if (choice.leaves_some() && (t + 1 == tokens || random_.below(thinning) == 0)) {
        expect_best_pools(place, listed, scores(queries[t], weights[t], token));
      }
      if (shape_.picks && (t + 1 == tokens || random_.below(thinning) == 0)) {
        expect_best_blocks(place, {picked[t], picked.columns},
                           scores(queries[t], weights[t], token));
      }
    }
    return as_floats(rows);
  }

  void remember(const std::vector<Step>& steps) { compressor_.pass(steps, 0); }

 private:
  spw::Operation allocate_operation(const PagedCache::Pass& pass) {
    const uint64_t tokens = pass.tokens.size();
    const Layout layout = shape_.entries.layout;
    std::vector<spw_operand> operands{
        rig_.place(spw::integers(nullptr, tokens, shape_.chosen), layout),
        rig_.matrix(tokens, shape_.heads * shape_.entries.size, layout),
        rig_.matrix(tokens, shape_.heads, layout)};
    compressor_.entry_cache().append_operands(pass, operands);
    operands.push_back(rig_.matrix(rotation_.frequencies, layout));
    if (shape_.candidates > 0) {
      operands.push_back(rig_.place(spw::integers(nullptr, tokens, shape_.candidates), layout));
    }
    return {SPW_INDEX_ENTRIES,
            operands,
            {{"pool", static_cast<double>(shape_.entries.pool)},
             {"block", static_cast<double>(shape_.block)},
             {"picks", shape_.picks ? 1.0 : 0.0},
             compressor_.entry_cache().slot_bound()}};
  }

  std::vector<int32_t> block_numbers(size_t entries) const {
    std::vector<int32_t> blocks((entries + shape_.block - 1) / shape_.block);
    std::iota(blocks.begin(), blocks.end(), 0);
    return blocks;
  }

  // As a layer that picks would leave them, with the last block. Tokens lose their other entries.
  Table<int32_t> keep_random_blocks(PagedCache::Pass& pass) {
    Table<int32_t> rows(pass.tokens.size(), shape_.candidates);
    std::ranges::fill(rows.values, -1);
    for (size_t t = 0; t < rows.rows; ++t) {
      std::vector<int32_t> blocks = block_numbers(pass.tokens[t].visible.size());
      while (blocks.size() > shape_.candidates) {
        blocks.erase(blocks.begin() + static_cast<ptrdiff_t>(random_.below(blocks.size() - 1)));
      }
      std::ranges::copy(blocks, rows[t]);
      std::erase_if(pass.tokens[t].visible, [&](int32_t entry) {
        return !std::ranges::binary_search(blocks, entry / static_cast<int32_t>(shape_.block));
      });
    }
    return rows;
  }

  void expect_best_blocks(const std::string& place, std::span<const int32_t> row,
                          const std::vector<Expected>& of_entries) const {
    const std::vector<int32_t> blocks = block_numbers(of_entries.size());
    const PoolChoice choice{1, blocks.size(), shape_.candidates};
    std::vector<bool> listed = pools_listed(place + ", candidates", row, blocks, choice);
    if (!choice.leaves_some()) return;
    if (!listed.back()) fail("{}: the last block is no candidate", place);
    listed.pop_back();
    std::vector<Expected> best;
    for (size_t block = 0; block < listed.size(); ++block) {
      double least = -HUGE_VAL;
      double most = -HUGE_VAL;
      for (const Expected& score :
           std::span(of_entries).subspan(block * shape_.block, shape_.block)) {
        least = std::max(least, score.value - score.bound);
        most = std::max(most, score.value + score.bound);
      }
      best.push_back({(least + most) / 2, (most - least) / 2});
    }
    expect_best_pools(place + ", candidates", listed, best);
  }

  std::vector<Expected> scores(const float* row, const float* weights,
                               const PagedCache::Token& token) const {
    std::vector<Head> queries;
    for (uint64_t head = 0; head < shape_.heads; ++head) {
      Head& query = queries.emplace_back(row + head * shape_.entries.size, shape_.entries.size);
      query.rotate_last(rotation_, token.slot);
      query.round();
    }
    return weighted_scores(queries, weights, compressor_.entries_of(token));
  }

  Rig& rig_;
  Shape shape_;
  Random random_{37};
  Compressor compressor_;
  Rotation rotation_;
  Rig::Run run_;
};

}  // namespace

void add_entry_index_cases(KernelSuite& suite) {
  add_chain_cases<EntryIndex>(suite, "EntryIndex",
                              {{16, 8, {128, 4, true, 32}},
                               {3, 13, {32, 1, false, 16}},
                               {5, 3, {22, 8, true, 3, Layout::awkward}}});

  suite.add_for_shapes("EntryIndexTakesAnyShape", cross_large_pools<EntryIndex>,
                       {{1, 1, {2, 2, false, 1}},
                        {2, 2, {64, SPW_MOST_COMPRESSED, false}},
                        {67, 4, {16, 64}},
                        {2, 300, {130, 2, false}}});

  suite.add_for_shapes(
      "EntryIndexTakesHugeAndTinyValues", prompt_then_decode<EntryIndex>,
      {{.entries = {.size = 128, .norm_size = 1e7F}}, {.entries = {.norm_size = 1e-7F}}});

  const auto add_for_inputs = [&](const char* name, IndexInputs inputs) {
    std::vector<EntryIndexShape> shapes{{1, 100, {16, 1, false}}, {8, 10, {128, 4, true, 32}}};
    for (EntryIndexShape& shape : shapes) shape.entries.inputs = inputs;
    suite.add_for_shapes(name, cross_large_pools<EntryIndex>, shapes);
  };
  add_for_inputs("EntryIndexChoosesTheEarlierOfEqualEntries", IndexInputs::repeated);
  add_for_inputs("EntryIndexKeepsToItsBudgetAmongNearTies", IndexInputs::nearly_repeated);
  add_for_inputs("EntryIndexTakesZeroNegativeAndNanScores", IndexInputs::degenerate);

  for (const bool picks : {true, false}) {
    suite.add_for_shapes(picks ? "EntryIndexPicksCandidates" : "EntryIndexKeepsToItsCandidates",
                         cross_large_pools<EntryIndex>,
                         {{16, 16, {128, 1, false, 32}, 9, 8, picks},
                          {16, 5, {22, 2, false, 3, Layout::awkward}, 3, 3, picks}});
  }

  suite.add("EntryIndexTakesTheShapeOfDeepSeek", [](KernelSet& kernels) {
    Rig rig(kernels);
    EntryIndex index(rig, {64, 512, {128, 4, true, 32}}, 2, 3072);
    index.remember({{0, 2040}});
    index.pass({{0, 30}});  // outgrows the budget
    index.remember({{0, 888}});
    for (const int32_t tokens : {1, 1, 17}) index.pass({{0, tokens}});
    index.pass({{1, 9}, {0, 5}});
  });
}

}  // namespace spillway::conformance
