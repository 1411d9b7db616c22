// attention: a paged KV cache with its history, on the device and in the reference.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <string>
#include <vector>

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
  bool borrows = false;  // the keys and values that an operation in front stores
};

// The tokens that one sequence adds in a pass.
struct Step {
  size_t sequence = 0;
  int32_t tokens = 0;
  // Makes them nodes of the sequence's tree. Each names an earlier node, or -1 for the trunk.
  std::vector<int32_t> parents = {};
};

inline constexpr double head_epsilon = 0.125;  // large, so that leaving it out shows
// Beyond this many products in a pass, the reference checks an evenly spread share of the heads.
inline constexpr uint64_t most_reference_products = 4'000'000;

inline double score_scale(const AttentionShape& shape) {
  return 1.5 / std::sqrt(static_cast<double>(shape.head_size));
}

class Attention {
 public:
  Attention(Rig& rig, const AttentionShape& shape, size_t sequences, uint64_t most_slots)
      : rig_(rig),
        shape_(shape),
        slot_bytes_(spw_kv_slot_bytes(shape.cache_type, shape.kv_heads, shape.head_size)),
        sequences_(sequences),
        frequencies_(1, (shape.head_size - shape.unrotated) / 2) {
    const uint64_t pages_each = spw::divide_up(most_slots, SPW_PAGE_SLOTS);
    std::vector<int32_t> pages(sequences * pages_each + 2);
    std::iota(pages.begin(), pages.end(), 0);
    for (size_t i = 1; i < pages.size(); ++i) std::swap(pages[i], pages[random_.below(i + 1)]);
    for (size_t i = 0; i < sequences * pages_each; ++i) {
      sequences_[i % sequences].pages.push_back(pages[i]);
    }
    unused_page_ = pages.back();
    cache_ = rig.place(
        {nullptr, pages.size(), SPW_PAGE_SLOTS, SPW_PAGE_SLOTS * slot_bytes_, shape.cache_type},
        shape.layout, 16);
    for (uint64_t i = 0; i < frequencies_.columns; ++i) {
      const double fraction = static_cast<double>(i) / static_cast<double>(frequencies_.columns);
      frequencies_[0][i] = static_cast<float>(std::pow(10000.0, -fraction));
    }
    if (shape.norms) {
      query_norm_ = random_matrix(random_, 1, shape.head_size, 0.3F, 1);
      key_norm_ = random_matrix(random_, 1, shape.head_size, 0.3F, 1);
    }
    if (shape.sinks) sinks_ = random_matrix(random_, 1, shape.heads, 2, 3);
  }

  // Runs a pass with new random tokens, holds it against the reference and returns its output.
  // With a `replay_key`, the operands keep the addresses and shapes of the first such pass.
  Matrix pass(const std::vector<Step>& steps, uint64_t replay_key = 0) {
    Pass pass;
    for (const Step& step : steps) add_step(step, pass);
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
    rig_.write(operands[SPW_ATTENTION_POSITIONS].data, pass.positions);
    rig_.write(operands[SPW_ATTENTION_SEGMENTS].data, pass.segments);
    rig_.write(operands[SPW_ATTENTION_TABLES].data, pass.tables);
    rig_.submit(run_);

    const uint64_t size = shape_.head_size;
    uint64_t products = 0;
    for (size_t t = 0; t < pass.tokens.size(); ++t) {
      const Token& token = pass.tokens[t];
      Slot& slot = token.sequence->slots[token.visible.back()];
      for (uint64_t head = 0; head < shape_.kv_heads; ++head) {
        slot.keys.push_back(rotated_head(keys[t] + head * size, key_norm_, pass.positions[t]));
        slot.values.push_back(stored_head(values[t] + head * size));
      }
      products += token.visible.size() * shape_.heads * size;
    }
    const uint64_t thinning = spw::divide_up(products, most_reference_products);
    Table<Expected> expected(queries.rows, shape_.heads * size);
    for (size_t t = 0; t < pass.tokens.size(); ++t) {
      for (uint64_t head = 0; head < shape_.heads; ++head) {
        Expected* out = expected[t] + head * size;
        if (random_.below(thinning) != 0) {
          std::fill_n(out, size, Expected{0, std::numeric_limits<double>::infinity()});
          continue;
        }
        const float* query = queries[t] + head * size * (shape_.gated ? 2 : 1);
        attend(rotated_head(query, query_norm_, pass.positions[t]), pass.tokens[t], head, out);
        for (uint64_t i = 0; i < size && shape_.gated; ++i) {
          out[i].value *= logistic(query[size + i]);
          out[i].bound *= logistic(query[size + i]);
        }
      }
    }
    Matrix got = rig_.verify(describe(pass), operands[SPW_ATTENTION_OUT], expected);
    expect_other_slots_untouched(describe(pass));
    return got;
  }

  // Ends the tree of sequence `index`, moving the path to `node` onto the trunk with plain copies.
  void keep_path(size_t index, int32_t node) {
    Sequence& sequence = sequences_[index];
    const int32_t trunk = sequence.trunk();
    std::vector<int32_t> path;
    for (; node >= 0; node = sequence.parents[node]) path.insert(path.begin(), trunk + node);
    auto* cache = static_cast<uint8_t*>(cache_.data);
    int32_t end = trunk;
    for (const int32_t slot : path) {
      if (slot != end) {
        rig_.copy(SPW_COPY_WITHIN_DEVICE, cache + slot_offset(sequence, end),
                  cache + slot_offset(sequence, slot), slot_bytes_);
        sequence.slots[end] = sequence.slots[slot];
      }
      ++end;
    }
    sequence.slots.resize(end);
    sequence.parents.clear();
  }

 private:
  // A head after its norm and rotation, with the variance of each element's allowed error.
  struct Head {
    std::vector<double> values;
    std::vector<double> variances;
  };
  struct Slot {
    std::vector<Head> keys;
    std::vector<Head> values;
  };
  struct Sequence {
    std::vector<int32_t> pages;
    std::vector<Slot> slots;
    std::vector<int32_t> parents;  // of the last slots, which form a tree
    int32_t dropped = 0;           // slots
    int32_t trunk() const { return static_cast<int32_t>(slots.size() - parents.size()); }
  };
  struct Token {
    Sequence* sequence;
    std::vector<int32_t> visible;  // slots, ending with its own
  };
  struct Pass {
    std::vector<Token> tokens;
    std::vector<int32_t> positions;
    std::vector<spw_segment> segments;
    std::vector<int32_t> tables;
  };

  // No later token has a position below the trunk's length.
  void drop_old_slots(Sequence& sequence) {
    const int32_t end = sequence.trunk() - shape_.window + 1;
    for (int32_t& first = sequence.dropped; first < end;) {
      const int32_t count = std::min(end - first, SPW_PAGE_SLOTS - first % SPW_PAGE_SLOTS);
      rig_.write(static_cast<uint8_t*>(cache_.data) + slot_offset(sequence, first),
                 std::vector<uint8_t>(count * slot_bytes_, poison));
      first += count;
      if (first % SPW_PAGE_SLOTS == 0) sequence.pages[first / SPW_PAGE_SLOTS - 1] = unused_page_;
    }
  }

  void add_step(const Step& step, Pass& pass) {
    Sequence& sequence = sequences_[step.sequence];
    if (shape_.window > 0) drop_old_slots(sequence);
    const bool tree = !step.parents.empty();
    const int32_t trunk = sequence.trunk();
    const auto nodes = sequence.parents.size() + step.parents.size();
    const spw_segment segment{static_cast<int32_t>(pass.tokens.size()),
                              step.tokens,
                              static_cast<int32_t>(sequence.slots.size()),
                              static_cast<int32_t>(pass.tables.size()),
                              tree ? trunk : INT32_MAX,
                              static_cast<int32_t>(pass.tables.size() + sequence.pages.size()),
                              static_cast<int32_t>(spw::divide_up(nodes, 32)),
                              0};
    pass.segments.push_back(segment);
    pass.tables.insert(pass.tables.end(), sequence.pages.begin(), sequence.pages.end());
    pass.tables.resize(pass.tables.size() + step.tokens * segment.mask_words);
    for (int32_t i = 0; i < step.tokens; ++i) {
      std::vector<int32_t> visible(tree ? trunk : segment.first_slot + i + 1);
      std::iota(visible.begin(), visible.end(), 0);
      if (tree) sequence.parents.push_back(step.parents[i]);
      for (auto node = static_cast<int32_t>(sequence.parents.size()) - 1; node >= 0;
           node = sequence.parents[node]) {
        visible.insert(visible.begin() + trunk, trunk + node);
      }
      pass.positions.push_back(shape_.first_position + static_cast<int32_t>(visible.size()) - 1);
      if (shape_.window > 0 && std::ssize(visible) > shape_.window) {
        visible.erase(visible.begin(), visible.end() - shape_.window);
      }
      for (const int32_t slot : visible) {
        if (slot < segment.tree_slot) continue;
        const int32_t node = slot - trunk;
        pass.tables[segment.masks + i * segment.mask_words + node / 32] |= 1 << node % 32;
      }
      sequence.slots.emplace_back();
      written_slots_.push_back(slot_offset(sequence, visible.back()));
      pass.tokens.push_back({&sequence, std::move(visible)});
    }
  }

  std::vector<spw::Operation> allocate_operations(const Pass& pass) {
    const uint64_t tokens = pass.tokens.size();
    const auto heads = [&](uint64_t count) {
      return rig_.matrix(tokens, count * shape_.head_size, shape_.layout);
    };
    const auto integers = [&](uint64_t rows, uint64_t columns) {
      return rig_.place(spw::integers(nullptr, rows, columns));
    };
    const auto constant = [&](const Matrix& values) { return rig_.matrix(values, shape_.layout); };
    const uint64_t query_heads = shape_.heads * (shape_.gated ? 2 : 1);
    const spw::Operation storing{
        SPW_ATTENTION,
        {heads(shape_.heads), heads(query_heads), heads(shape_.kv_heads), heads(shape_.kv_heads),
         cache_, integers(tokens, 1), integers(pass.segments.size(), 8),
         integers(pass.tables.size() + 64, 1), constant(frequencies_), constant(query_norm_),
         constant(key_norm_), constant(sinks_)},
        {{"head_size", static_cast<double>(shape_.head_size)},
         {"scale", score_scale(shape_)},
         {"epsilon", head_epsilon},
         {"rotary_halves", shape_.rotary_halves ? 1.0 : 0.0},
         {"rotary_gain", shape_.rotary_gain},
         {"window", static_cast<double>(shape_.window)},
         {"gated", shape_.gated ? 1.0 : 0.0},
         {"slot_bound", static_cast<double>(sequences_[0].pages.size() * SPW_PAGE_SLOTS)}}};
    if (!shape_.borrows) return {storing};
    spw::Operation borrowing = storing;
    borrowing.operands[SPW_ATTENTION_OUT] = heads(shape_.heads);
    borrowing.operands[SPW_ATTENTION_QUERY] = heads(query_heads);
    for (const int index : {SPW_ATTENTION_KEY, SPW_ATTENTION_VALUE, SPW_ATTENTION_KEY_NORM}) {
      borrowing.operands[index] = spw::absent;
    }
    borrowing.attributes.push_back({"kv_heads", static_cast<double>(shape_.kv_heads)});
    return {storing, borrowing};
  }

  Head stored_head(const float* in) const {
    Head head{{in, in + shape_.head_size}, std::vector<double>(shape_.head_size)};
    add_rounding(head);
    return head;
  }

  Head rotated_head(const float* in, const Matrix& norm, int32_t position) const {
    Head head{{in, in + shape_.head_size}, std::vector<double>(shape_.head_size)};
    std::vector<double>& x = head.values;
    if (shape_.norms) {
      const double root = std::sqrt(mean_square({in, x.size()}) + head_epsilon);
      for (size_t i = 0; i < x.size(); ++i) x[i] = x[i] / root * norm[0][i];
    }
    for (uint64_t pair = 0; pair < frequencies_.columns; ++pair) {
      const uint64_t a = shape_.rotary_halves ? pair : 2 * pair;
      const uint64_t b = shape_.rotary_halves ? pair + frequencies_.columns : a + 1;
      const double angle = static_cast<double>(position) * frequencies_[0][pair];
      const double gain = shape_.rotary_gain == 0 ? 1 : shape_.rotary_gain;
      const double rotated_a = gain * (x[a] * std::cos(angle) - x[b] * std::sin(angle));
      x[b] = gain * (x[a] * std::sin(angle) + x[b] * std::cos(angle));
      x[a] = rotated_a;
      // The angle may be rounded to f32.
      head.variances[a] = rounding_variance(angle * f32_step * x[b]);
      head.variances[b] = rounding_variance(angle * f32_step * x[a]);
    }
    add_rounding(head);
    return head;
  }

  // A kernel set may round queries, keys and values to bf16, and to integers of the cache's width.
  void add_rounding(Head& head) const {
    double peak = 0;
    for (const double value : head.values) peak = std::max(peak, std::abs(value));
    const double step = peak / (shape_.cache_type == SPW_TYPE_KV_Q8 ? INT8_MAX : INT16_MAX);
    for (size_t i = 0; i < head.values.size(); ++i) {
      head.variances[i] += rounding_variance(head.values[i] * bf16_step) + rounding_variance(step);
    }
  }

  void attend(const Head& query, const Token& token, uint64_t head, Expected* out) const {
    const uint64_t kv_head = head / (shape_.heads / shape_.kv_heads);
    const size_t count = token.visible.size();
    const double scale = score_scale(shape_);
    std::vector<double> shares(count);
    std::vector<double> score_variances(count);
    for (size_t s = 0; s < count; ++s) {
      const Head& key = token.sequence->slots[token.visible[s]].keys[kv_head];
      double score = 0;
      double variance = 0;
      for (uint64_t i = 0; i < shape_.head_size; ++i) {
        score += query.values[i] * key.values[i];
        variance +=
            square(query.values[i]) * key.variances[i] + square(key.values[i]) * query.variances[i];
      }
      shares[s] = std::exp(scale * score);
      score_variances[s] = square(scale) * variance;
    }
    const double sink = shape_.sinks ? std::exp(sinks_[0][head]) : 0.0;
    const double total = std::accumulate(shares.begin(), shares.end(), sink);
    const auto value_at = [&](size_t s) -> const Head& {
      return token.sequence->slots[token.visible[s]].values[kv_head];
    };
    for (size_t s = 0; s < count; ++s) {
      shares[s] /= total;
      const Head& value = value_at(s);
      for (uint64_t i = 0; i < shape_.head_size; ++i) out[i].value += shares[s] * value.values[i];
    }
    // To first order, an error in a score moves the output towards that slot's value. The shares
    // may be rounded to bf16 as well.
    std::vector<double> variances(shape_.head_size);
    for (size_t s = 0; s < count; ++s) {
      const Head& value = value_at(s);
      for (uint64_t i = 0; i < shape_.head_size; ++i) {
        variances[i] += square(shares[s]) *
                        (score_variances[s] * square(value.values[i] - out[i].value) +
                         value.variances[i] + rounding_variance(value.values[i] * bf16_step));
      }
    }
    for (uint64_t i = 0; i < shape_.head_size; ++i) {
      out[i].bound = deviations * std::sqrt(variances[i]) + 64 * f32_step * shape_.value_size;
    }
  }

  uint64_t slot_offset(const Sequence& sequence, int32_t slot) const {
    return sequence.pages.at(slot / SPW_PAGE_SLOTS) * cache_.stride +
           slot % SPW_PAGE_SLOTS * slot_bytes_;
  }

  void expect_other_slots_untouched(const std::string& what) const {
    std::vector<uint8_t> bytes = rig_.read(cache_.data, cache_.rows * cache_.stride);
    for (const uint64_t offset : written_slots_) std::fill_n(&bytes[offset], slot_bytes_, poison);
    expect_same_bytes(what + ": the cache outside the tokens' slots", bytes,
                      std::vector<uint8_t>(bytes.size(), poison));
  }

  std::string describe(const Pass& pass) const {
    std::string text = fmt::format(
        "attention with {} heads, {} KV heads, head size {}, {} cache, {} rotary {}, {}norms, {} "
        "operands, positions from {}, keys near {}, values near {}, window {}, rotary gain {}, "
        "{}{}{}segments",
        shape_.heads, shape_.kv_heads, shape_.head_size,
        shape_.cache_type == SPW_TYPE_KV_Q8 ? "Q8" : "F16", frequencies_.columns,
        shape_.rotary_halves ? "halves" : "neighbours", shape_.norms ? "" : "no ",
        name_of(shape_.layout), shape_.first_position, shape_.key_size, shape_.value_size,
        shape_.window, shape_.rotary_gain, shape_.sinks ? "sinks, " : "",
        shape_.gated ? "gates, " : "", shape_.borrows ? "borrowed slots, " : "");
    for (const spw_segment& segment : pass.segments) {
      text += fmt::format(" ({} {} from slot {})", segment.token_count,
                          segment.mask_words > 0 ? "nodes" : "tokens", segment.first_slot);
    }
    return text;
  }

  Rig& rig_;
  AttentionShape shape_;
  Random random_{7};
  uint64_t slot_bytes_;
  spw_operand cache_{};
  int32_t unused_page_ = 0;
  std::vector<uint64_t> written_slots_;  // as offsets
  std::vector<Sequence> sequences_;
  Matrix frequencies_;
  Matrix query_norm_;
  Matrix key_norm_;
  Matrix sinks_;
  Rig::Run run_;
};

// A prompt that crosses a page, then passes of few tokens.
inline void prompt_then_decode(KernelSet& kernels, const AttentionShape& shape) {
  Rig rig(kernels);
  Attention attention(rig, shape, 1, 128);
  for (const int32_t tokens : {1, 66, 1, 2, 7}) attention.pass({{0, tokens}});
}

inline void grow_trees(KernelSet& kernels, const AttentionShape& shape) {
  Random random(shape.head_size);
  int32_t nodes = 0;
  const auto branches = [&](int32_t count) {
    Step step{0, count};
    for (; count > 0; --count, ++nodes) {
      step.parents.push_back(static_cast<int32_t>(random.below(nodes + 1)) - 1);
    }
    return step;
  };
  Rig rig(kernels);
  Attention attention(rig, shape, 2, 320);
  // A tree with no trunk; one that grows over several passes, as a draft's does; a large one.
  for (const std::vector<int32_t>& growth : {std::vector{5}, {1, 7, 33, 2}, {130}}) {
    nodes = 0;
    for (const int32_t count : growth) attention.pass({{1, 3}, branches(count)});
    attention.keep_path(0, nodes - 1);
    attention.pass({{0, 1}});
    attention.pass({{0, 40}});
  }
}

// Head sizes and windows. The smallest windows are shallower than a tree.
inline constexpr std::pair<uint64_t, int32_t> windowed_shapes[] = {{8, 3},   {64, 1},   {64, 128},
                                                                   {128, 2}, {256, 37}, {512, 64}};

inline void add_attention_cases(KernelSuite& suite) {
  // Each case runs once for each type of cache.
  const auto add = [&](std::string_view name, void (*run)(KernelSet&, int32_t)) {
    for (const int32_t type : {SPW_TYPE_KV_F16, SPW_TYPE_KV_Q8}) {
      suite.add(fmt::format("{}_{}", name, type == SPW_TYPE_KV_Q8 ? "Q8" : "F16"),
                [=](KernelSet& kernels) { run(kernels, type); });
    }
  };

  add("AttendsWithAnyHeadSize", [](KernelSet& kernels, int32_t type) {
    for (const uint64_t size : {2, 8, 64, 80, 128, 136, 256, 512}) {
      prompt_then_decode(kernels, {.head_size = size, .cache_type = type});
    }
  });

  add("AttendsWithGroupedHeads", [](KernelSet& kernels, int32_t type) {
    constexpr uint64_t shapes[][3] = {{64, 3, 3}, {64, 8, 2},   {128, 7, 1},
                                      {8, 14, 2}, {128, 16, 2}, {64, 19, 1}};
    for (const auto& [size, heads, kv_heads] : shapes) {
      prompt_then_decode(kernels, {size, heads, kv_heads, type});
    }
  });

  add("AttendsWithNormsAndRotations", [](KernelSet& kernels, int32_t type) {
    for (const bool halves : {false, true}) {
      prompt_then_decode(kernels, {128, 4, 2, type, halves, 0, true});
      prompt_then_decode(kernels, {.head_size = 80,
                                   .cache_type = type,
                                   .rotary_halves = halves,
                                   .unrotated = 60,
                                   .layout = Layout::awkward});
      prompt_then_decode(kernels, {.cache_type = type,
                                   .rotary_halves = halves,
                                   .first_position = 131000,
                                   .layout = Layout::awkward});
    }
  });

  add("AttendsToHugeAndTinyValues", [](KernelSet& kernels, int32_t type) {
    prompt_then_decode(kernels, {.cache_type = type, .key_size = 1e6F, .value_size = 1e7F});
    prompt_then_decode(
        kernels, {.head_size = 128, .cache_type = type, .key_size = 1e-6F, .value_size = 1e-7F});
  });

  add("AttendsInRaggedSegments", [](KernelSet& kernels, int32_t type) {
    for (const uint64_t size : {8, 128}) {
      Rig rig(kernels);
      Attention attention(rig, {size, 4, 1, type}, 5, 256);
      attention.pass({{0, 63}, {1, 1}, {2, 130}, {3, 8}});
      attention.pass({{3, 1}, {0, 1}, {2, 1}, {1, 1}, {4, 1}});
      attention.pass({{0, 1}, {4, 33}, {2, 9}, {1, 2}});
      attention.pass({{2, 1}, {0, 2}});
    }
  });

  add("AttendsToALongHistory", [](KernelSet& kernels, int32_t type) {
    for (const uint64_t size : {64, 128}) {
      Rig rig(kernels);
      Attention attention(rig, {size, 4, 1, type}, 2, 2048);
      for (const int32_t tokens : {700, 323, 1, 1, 130, 8, 1}) attention.pass({{0, tokens}});
      attention.pass({{1, 1}, {0, 1}});
      attention.pass({{0, 4, {-1, 0, 0, -1}}});
    }
  });

  add("AttendsInTrees", [](KernelSet& kernels, int32_t type) {
    for (const uint64_t size : {8, 64, 128}) grow_trees(kernels, {size, 4, 2, type});
  });

  add("AttendsInWindows", [](KernelSet& kernels, int32_t type) {
    for (const auto& [size, window] : windowed_shapes) {
      Rig rig(kernels);
      Attention attention(
          rig, {.head_size = size, .kv_heads = 1, .cache_type = type, .window = window}, 3, 384);
      attention.pass({{0, 190}, {1, 1}, {2, 62}});
      const uint64_t key = fresh_replay_key();
      for (int i = 0; i < 4; ++i) attention.pass({{2, 1}, {0, 1}, {1, 1}}, key);
      attention.pass({{1, 9}, {0, 70}});
      for (const int32_t tokens : {1, 5}) attention.pass({{0, tokens}});
      attention.pass({{0, 5, {-1, 0, 1, -1, 2}}, {2, 3}});
      attention.pass({{0, 2, {4, 4}}});
    }
  });

  add("AttendsInTreesWithinWindows", [](KernelSet& kernels, int32_t type) {
    for (const auto& [size, window] : std::span(windowed_shapes).first(5)) {
      grow_trees(kernels, {.head_size = size, .kv_heads = 1, .cache_type = type, .window = window});
    }
  });

  add("AttendsWithSinks", [](KernelSet& kernels, int32_t type) {
    for (const uint64_t size : {8, 64}) {
      for (const float value_size : {1e-7F, 1e7F}) {
        prompt_then_decode(kernels, {.head_size = size,
                                     .heads = 16,
                                     .cache_type = type,
                                     .value_size = value_size,
                                     .window = value_size > 1 ? 32 : 0,
                                     .sinks = true});
      }
    }
  });

  add("AttendsWithGatesAndRotaryGain", [](KernelSet& kernels, int32_t type) {
    for (const uint64_t size : {8, 80, 256}) {
      prompt_then_decode(kernels, {.head_size = size,
                                   .cache_type = type,
                                   .rotary_halves = size != 80,
                                   .unrotated = size * 3 / 4,
                                   .norms = true,
                                   .layout = size == 80 ? Layout::awkward : Layout::dense,
                                   .gated = true,
                                   .rotary_gain = 1.35F});
    }
  });

  add("AttendsToBorrowedSlots", [](KernelSet& kernels, int32_t type) {
    for (const uint64_t size : {8, 256, 512}) {
      prompt_then_decode(kernels, {.head_size = size,
                                   .cache_type = type,
                                   .norms = true,
                                   .value_size = 1e6F,
                                   .window = size == 256 ? 16 : 0,
                                   .borrows = true});
    }
  });

  // A pass of one page is too small to be shared out between processors, and a long one is not.
  add("AttendsWithEveryOptionAtOnce", [](KernelSet& kernels, int32_t type) {
    for (const uint64_t size : {64, 512}) {
      for (const int32_t slots : {32, 320}) {
        Rig rig(kernels);
        Attention attention(rig,
                            {size, 6, 2, type, true, 16, true, 0, 1, 1e5F, Layout::awkward,
                             slots / 2, true, true, 0.8F, true},
                            1, slots);
        for (const int32_t tokens : {slots - 4, 1, 3}) attention.pass({{0, tokens}});
      }
    }
  });

  add("ReplayedAttentionReadsNewSegments", [](KernelSet& kernels, int32_t type) {
    Rig rig(kernels);
    Attention attention(rig, {128, 8, 2, type}, 2, 512);
    attention.pass({{0, 254}, {1, 62}});
    const uint64_t decode_key = fresh_replay_key();
    for (const size_t sequence : {1, 1, 0, 0, 0, 1}) attention.pass({{sequence, 1}}, decode_key);
    const uint64_t batch_key = fresh_replay_key();
    for (const int32_t first : {1, 20, 39})
      attention.pass({{0, first}, {1, 40 - first}}, batch_key);
  });

  add("AttentionKeepsItsBitsAtOtherAddresses", [](KernelSet& kernels, int32_t type) {
    Rig rig(kernels);
    Attention first(rig, {128, 4, 1, type}, 1, 512);
    Attention second(rig, {.head_size = 128, .kv_heads = 1, .cache_type = type}, 1, 512);
    for (const int32_t tokens : {300, 1, 7}) {
      expect_same_bits(fmt::format("attention of {} tokens at other addresses", tokens),
                       second.pass({{0, tokens}}), first.pass({{0, tokens}}));
    }
  });
}

}  // namespace spillway::conformance
