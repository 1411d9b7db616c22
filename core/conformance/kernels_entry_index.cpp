// index_entries, over the entries that `compress` has stored, and its cases.
#include "conformance/kernels_compress.hpp"
#include "conformance/kernels_paged_passes.hpp"

namespace spillway::conformance {
namespace {

struct EntryIndexShape {
  uint64_t heads = 4;
  uint64_t chosen = 5;
  EntryShape entries = {};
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
    const PagedCache::Pass pass = compressor_.pass(steps, replay_key);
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
    compressor_.entry_cache().submit(what, run_, SPW_ENTRIES_CACHE, compressor_.in_slots(pass));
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
    return {SPW_INDEX_ENTRIES,
            operands,
            {{"pool", static_cast<double>(shape_.entries.pool)},
             compressor_.entry_cache().slot_bound()}};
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
