// compressed_attention, over a window and the entries that `compress` has stored, and their cases.
#include <algorithm>
#include <cmath>
#include <optional>

#include "conformance/kernels_compress.hpp"
#include "conformance/kernels_paged_passes.hpp"

namespace spillway::conformance {
namespace {

struct CompressedShape {
  uint64_t heads = 4;
  int32_t window = 16;
  uint64_t selected = 0;     // the width of a selection
  EntryShape entries = {};   // none with a pool of 0. The window's keys are of their size
  bool newest_only = false;  // the selection has only a token's last entry
  bool raw_queries = false;  // with keys of size 1
};

class CompressedAttention {
 public:
  using Shape = CompressedShape;

  CompressedAttention(Rig& rig, const Shape& shape, size_t sequences, uint64_t most_slots)
      : rig_(rig),
        shape_(shape),
        size_(shape.entries.size),
        key_size_(shape.entries.norm_size),
        cache_(rig, random_,
               {SPW_TYPE_KV_F16, spw_cached_vector_bytes(size_), shape.entries.layout, 0,
                shape.window},
               sequences, most_slots),
        rotation_(shape.entries.pairs, false, 0),
        norm_(random_matrix(random_, 1, size_, 0.3F * key_size_, key_size_)),
        sinks_(random_matrix(random_, 1, shape.heads, 2, shape.newest_only ? -4 : 2)) {
    if (shape.entries.pool > 0) compressor_.emplace(rig, shape.entries, sequences, most_slots);
  }

  // As `Attention::pass`.
  Matrix pass(const std::vector<Step>& steps, uint64_t replay_key = 0) {
    const PagedCache::Pass pass = cache_.add_pass(steps);
    PagedCache::Pass entries =
        compressor_ ? compressor_->pass(steps, replay_key) : PagedCache::Pass();
    if (replay_key == 0 || replay_key != run_.replay_key) {
      run_ = rig_.prepare({allocate_operation(pass, entries)}, replay_key);
    }
    const std::vector<spw_operand>& operands = run_.operations[0].operands;
    const Matrix queries = rig_.draw(random_, operands[SPW_COMPRESSED_QUERY], 0.6F);
    const Matrix keys = rig_.draw(random_, operands[SPW_COMPRESSED_KEY], 0.6F);
    for (uint64_t t = 0; t < keys.rows; ++t)
      keys_.push_back(rotated_head(keys[t], norm_, pass.positions[t]));
    if (shape_.selected > 0)
      rig_.write_integers(operands[SPW_COMPRESSED_SELECTION], select(entries));
    const std::string what = fmt::format(
        "compressed_attention with {} heads, window {}, selection {}, {}, {}", shape_.heads,
        shape_.window, shape_.selected, shape_.entries.describe(), pass.describe());
    const auto submit = [&] { cache_.submit(what, run_, SPW_COMPRESSED_CACHE, pass); };
    if (compressor_) {
      rig_.write(operands[SPW_COMPRESSED_ENTRY_TABLES].data, entries.tables);
      compressor_->entry_cache().watch(what + ", entries", compressor_->in_slots(entries), submit);
    } else {
      submit();
    }
    return rig_.verify(what, operands[SPW_COMPRESSED_OUT], reference(pass, entries, queries));
  }

  // A pass that makes a long history cheaply, with one head that sees at most one entry.
  void remember(const std::vector<Step>& steps) {
    const Shape whole = shape_;
    shape_.heads = 1;
    shape_.selected = std::min<uint64_t>(shape_.selected, 1);
    pass(steps);
    shape_ = whole;
  }

 private:
  spw::Operation allocate_operation(const PagedCache::Pass& pass, const PagedCache::Pass& entries) {
    const uint64_t tokens = pass.tokens.size();
    const Layout layout = shape_.entries.layout;
    const auto heads = [&](uint64_t count) { return rig_.matrix(tokens, count * size_, layout); };
    std::vector<spw_operand> operands{heads(shape_.heads), heads(shape_.heads), heads(1)};
    cache_.append_operands(pass, operands);
    if (compressor_) compressor_->entry_cache().append_cache_and_tables(entries, operands);
    operands.resize(SPW_COMPRESSED_FREQUENCIES, spw::absent);
    for (const Matrix* values : {&rotation_.frequencies, &norm_, &sinks_})
      operands.push_back(rig_.matrix(*values, layout));
    operands[SPW_COMPRESSED_SINKS].columns = shape_.heads;
    if (shape_.selected > 0)
      operands.push_back(rig_.place(spw::integers(nullptr, tokens, shape_.selected), layout));
    return {SPW_COMPRESSED_ATTENTION,
            operands,
            {{"window", static_cast<double>(shape_.window)},
             {"pool", static_cast<double>(shape_.entries.pool)},
             {"scale", score_scale(size_) / key_size_},
             {"epsilon", head_epsilon},
             {"raw_queries", shape_.raw_queries ? 1.0 : 0.0},
             cache_.slot_bound()}};
  }

  Table<int32_t> select(PagedCache::Pass& entries) {
    for (PagedCache::Token& token : entries.tokens) {
      if (!shape_.newest_only || token.visible.empty()) continue;
      token.visible.erase(token.visible.begin(), token.visible.end() - 1);
    }
    return select_slots(random_, entries, shape_.selected);
  }

  Head rotated_head(const float* in, const Matrix& norm, int32_t position) const {
    Head head(in, size_);
    head.normalise(norm);
    head.rotate_last(rotation_, position);
    head.round();
    return head;
  }

  // The errors of a pair come from the same scores, so they may add up: to twice the variance.
  void turn_back(std::span<Expected> out, int32_t position) const {
    const std::span turned = out.last(2 * shape_.entries.pairs);
    Head head(turned.size());
    for (size_t i = 0; i < turned.size(); ++i) {
      head.values[i] = turned[i].value;
      head.variances[i] = 2 * square(turned[i].bound / deviations);
    }
    head.rotate(rotation_, -position);
    for (size_t i = 0; i < turned.size(); ++i)
      turned[i] = {head.values[i], deviations * std::sqrt(head.variances[i])};
  }

  Table<Expected> reference(const PagedCache::Pass& pass, const PagedCache::Pass& entries,
                            const Matrix& queries) {
    const uint64_t thinning =
        std::max(thinning_of(pass, queries.columns), thinning_of(entries, queries.columns));
    // The operation's scale shrinks as keys grow, which the reference does to the queries.
    const Matrix query_norm =
        shape_.raw_queries ? Matrix() : random_matrix(random_, 1, size_, 0, 1 / key_size_);
    Table<Expected> expected = any_finite_values(queries.rows, queries.columns);
    for (size_t t = 0; t < pass.tokens.size(); ++t) {
      std::vector<const Head*> seen = seen_by(pass.tokens[t], keys_);
      if (compressor_)
        std::ranges::copy(compressor_->entries_of(entries.tokens[t]), std::back_inserter(seen));
      for (uint64_t head = 0; head < shape_.heads; ++head) {
        if (random_.below(thinning) != 0) continue;
        const std::span out(expected[t] + head * size_, size_);
        attend(rotated_head(queries[t] + head * size_, query_norm, pass.positions[t]),
               {seen, seen, key_size_}, std::exp(sinks_[0][head]), out);
        turn_back(out, pass.positions[t]);
      }
    }
    return expected;
  }

  Rig& rig_;
  Shape shape_;
  uint64_t size_;
  float key_size_;
  Random random_{41};
  PagedCache cache_;
  std::optional<Compressor> compressor_;
  Rotation rotation_;
  Matrix norm_;
  Matrix sinks_;
  std::vector<Head> keys_;  // by the token's number
  Rig::Run run_;
};

// A token sees only itself and its newest entry, so about half of its output is that entry.
std::vector<CompressedShape> showing_each_entry(const std::vector<EntryShape>& entries) {
  std::vector<CompressedShape> shapes(entries.size());
  for (size_t i = 0; i < shapes.size(); ++i) shapes[i] = {1, 1, 1, entries[i], true};
  return shapes;
}

void attend_to_many_entries(KernelSet& kernels, const CompressedShape& shape) {
  Rig rig(kernels);
  CompressedAttention attention(rig, shape, 2, shape.selected > 0 ? 2304 : 448);
  attention.remember({{0, shape.selected > 0 ? 2199 : 383}});
  attention.pass({{0, 1}});
  attention.pass({{1, 19}, {0, 3}});
}

}  // namespace

void add_compress_cases(KernelSuite& suite) {
  add_chain_cases<CompressedAttention>(
      suite, "Compress",
      showing_each_entry(
          {{128, 4, true, 32}, {64, 8, false, 32}, {22, 2, true, 3, Layout::awkward}}));

  suite.add("CompressTakesEveryPool", [](KernelSet& kernels) {
    for (uint64_t pool = 1; pool <= SPW_MOST_COMPRESSED; pool *= 2) {
      for (const CompressedShape& shape :
           showing_each_entry({{38, pool, false}, {20, pool, true, 10}})) {
        cross_large_pools<CompressedAttention>(kernels, shape);
      }
    }
  });

  suite.add_for_shapes(
      "CompressTakesAnySize", prompt_then_decode<CompressedAttention>,
      showing_each_entry(
          {{2, 4, true, 1}, {6, 16, false, 1}, {130, 64, true}, {512, 1, false, 256}}));

  suite.add_for_shapes("CompressTakesHugeAndTinyValues", prompt_then_decode<CompressedAttention>,
                       showing_each_entry({{.input_size = 1e7F},
                                           {.size = 128, .norm_size = 1e7F},
                                           {.size = 128, .norm_size = 1e-7F}}));

  suite.add_for_shapes(
      "CompressGivesItsEntriesUnturned", prompt_then_decode<CompressedAttention>,
      showing_each_entry(
          {{.size = 512, .pool = 2, .overlaps = false, .pairs = 32, .with_out = true},
           {.size = 22,
            .pool = 1,
            .overlaps = false,
            .layout = Layout::awkward,
            .with_out = true}}));

  suite.add_for_shapes("CompressTakesTheShapesOfDeepSeek", cross_large_pools<CompressedAttention>,
                       showing_each_entry({{512, 4, true, 32}, {512, 128, false, 32}}));
}

void add_compressed_attention_cases(KernelSuite& suite) {
  add_chain_cases<CompressedAttention>(suite, "CompressedAttention",
                                       {{3, 32, 9, {512, 4, true, 32}},
                                        {17, 128, 0, {64, 8, false, 8}},
                                        {2, 37, 0, {128, 0, false, 32}},
                                        {5, 3, 70, {38, 1, false, 3, Layout::awkward}}});

  suite.add_for_shapes("CompressedAttentionTakesAnyShape", cross_large_pools<CompressedAttention>,
                       {{1, 1, 0, {2, 0, false, 1}},
                        {33, 5, 0, {32, SPW_MOST_COMPRESSED, false}},
                        {2, 200, 2, {16, 64, true, 8}},
                        {2, 64, 0, {130, 2, false, 5, Layout::awkward}}});

  suite.add_for_shapes(
      "CompressedAttentionTakesHugeAndTinyValues", prompt_then_decode<CompressedAttention>,
      {{.entries = {.norm_size = 1e7F}},
       {.entries = {.size = 512, .pairs = 32, .norm_size = 1e7F}},
       {.selected = 5, .entries = {.size = 512, .pairs = 32, .norm_size = 1e-7F}}});

  suite.add_for_shapes("CompressedAttentionTakesRawQueries",
                       prompt_then_decode<CompressedAttention>,
                       {{.selected = 9, .entries = {512, 2, false, 32}, .raw_queries = true},
                        {.entries = {38, 1, false, 3, Layout::awkward}, .raw_queries = true}});

  suite.add_for_shapes("CompressedAttentionTakesTheShapesOfDeepSeek", attend_to_many_entries,
                       {{64, 128, 0, {512, 0, false, 32}},
                        {64, 128, 512, {512, 4, true, 32}},
                        {64, 128, 0, {512, 128, false, 32}}});
}

}  // namespace spillway::conformance
