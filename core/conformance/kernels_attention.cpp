#include "conformance/kernels_attention.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "base/error.hpp"

namespace spillway::conformance {
namespace {

constexpr double head_epsilon = 0.125;  // large, so that leaving it out shows
// Beyond this many products in a pass, the reference checks an evenly spread share of the heads.
constexpr uint64_t most_reference_products = 4'000'000;

double score_scale(const AttentionShape& shape) {
  return 1.5 / std::sqrt(static_cast<double>(shape.head_size));
}

}  // namespace

Attention::Attention(Rig& rig, const AttentionShape& shape, size_t sequences, uint64_t most_slots)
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
  const uint64_t gap = shape.layout == Layout::dense ? 0 : 16;
  const uint64_t stride = SPW_PAGE_SLOTS * slot_bytes_ + 3 * gap;
  cache_ = {rig.allocate(pages.size() * stride, gap), pages.size(), SPW_PAGE_SLOTS, stride,
            shape.cache_type};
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

// No later token has a position below the trunk's length.
void Attention::forget_old_slots(Sequence& sequence) {
  const int32_t end = sequence.trunk() - shape_.window + 1;
  for (int32_t& first = sequence.forgotten; first < end;) {
    const int32_t count = std::min(end - first, SPW_PAGE_SLOTS - first % SPW_PAGE_SLOTS);
    rig_.write(static_cast<uint8_t*>(cache_.data) + slot_offset(sequence, first),
               std::vector<uint8_t>(count * slot_bytes_, poison));
    first += count;
    if (first % SPW_PAGE_SLOTS == 0) sequence.pages[first / SPW_PAGE_SLOTS - 1] = unused_page_;
  }
}

void Attention::add_step(const Step& step, Pass& pass) {
  Sequence& sequence = sequences_[step.sequence];
  if (shape_.window > 0) forget_old_slots(sequence);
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
    sequence.slots.push_back({pass.positions.back()});
    written_slots_.push_back(slot_offset(sequence, visible.back()));
    pass.tokens.push_back({&sequence, std::move(visible)});
  }
}

std::vector<spw::Operation> Attention::allocate_operations(const Pass& pass) {
  const uint64_t tokens = pass.tokens.size();
  const auto heads = [&](uint64_t count) {
    return rig_.matrix(tokens, count * shape_.head_size, shape_.layout);
  };
  const auto integers = [&](uint64_t rows, uint64_t columns) {
    return spw::integers(rig_.allocate(rows * columns * sizeof(int32_t)), rows, columns);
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

// A kernel set may round queries, keys and values to bf16, and to integers of the cache's width.
void Attention::add_rounding(Head& head) const {
  double peak = 0;
  for (const double value : head.values) peak = std::max(peak, std::abs(value));
  const double step = peak / (shape_.cache_type == SPW_TYPE_KV_Q8 ? INT8_MAX : INT16_MAX);
  for (size_t i = 0; i < head.values.size(); ++i) {
    head.variances[i] += rounding_variance(head.values[i] * bf16_step) + rounding_variance(step);
  }
}

Attention::Head Attention::stored_head(const float* in) const {
  Head head{{in, in + shape_.head_size}, std::vector<double>(shape_.head_size)};
  add_rounding(head);
  return head;
}

Attention::Head Attention::turned_head(const float* in, const Matrix& norm,
                                       int32_t position) const {
  Head head{{in, in + shape_.head_size}, std::vector<double>(shape_.head_size)};
  std::vector<double>& x = head.values;
  if (shape_.norms) {
    const double squares = std::inner_product(x.begin(), x.end(), x.begin(), 0.0);
    const double root = std::sqrt(squares / static_cast<double>(x.size()) + head_epsilon);
    for (size_t i = 0; i < x.size(); ++i) x[i] = x[i] / root * norm[0][i];
  }
  for (uint64_t pair = 0; pair < frequencies_.columns; ++pair) {
    const uint64_t a = shape_.rotary_halves ? pair : 2 * pair;
    const uint64_t b = shape_.rotary_halves ? pair + frequencies_.columns : a + 1;
    const double angle = static_cast<double>(position) * frequencies_[0][pair];
    const double gain = shape_.rotary_gain == 0 ? 1 : shape_.rotary_gain;
    const double turned_a = gain * (x[a] * std::cos(angle) - x[b] * std::sin(angle));
    x[b] = gain * (x[a] * std::sin(angle) + x[b] * std::cos(angle));
    x[a] = turned_a;
    // The angle may be rounded to f32.
    head.variances[a] = rounding_variance(angle * f32_step * x[b]);
    head.variances[b] = rounding_variance(angle * f32_step * x[a]);
  }
  add_rounding(head);
  return head;
}

void Attention::attend(const Head& query, const Token& token, uint64_t head, Expected* out) const {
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
      variances[i] +=
          square(shares[s]) * (score_variances[s] * square(value.values[i] - out[i].value) +
                               value.variances[i] + rounding_variance(value.values[i] * bf16_step));
    }
  }
  for (uint64_t i = 0; i < shape_.head_size; ++i) {
    out[i].bound = deviations * std::sqrt(variances[i]) + 64 * f32_step * shape_.value_size;
  }
}

Matrix Attention::pass(const std::vector<Step>& steps, uint64_t replay_key) {
  Pass pass;
  for (const Step& step : steps) add_step(step, pass);
  if (replay_key == 0 || replay_key != run_.replay_key) {
    run_ = rig_.prepare(allocate_operations(pass), replay_key);
  }
  const std::vector<spw_operand>& operands = run_.operations.back().operands;
  const auto draw = [&](int index, float size) {
    const spw_operand& operand = run_.operations.front().operands[index];
    Matrix values = random_matrix(random_, operand.rows, operand.columns, size);
    rig_.write(operand, values);
    return values;
  };
  Matrix queries = draw(SPW_ATTENTION_QUERY, 1 / shape_.key_size);
  if (shape_.borrows) {
    queries = random_matrix(random_, queries.rows, queries.columns, 1 / shape_.key_size);
    rig_.write(operands[SPW_ATTENTION_QUERY], queries);
  }
  const Matrix keys = draw(SPW_ATTENTION_KEY, shape_.key_size);
  const Matrix values = draw(SPW_ATTENTION_VALUE, shape_.value_size);
  rig_.write(operands[SPW_ATTENTION_POSITIONS].data, pass.positions);
  rig_.write(operands[SPW_ATTENTION_SEGMENTS].data, pass.segments);
  rig_.write(operands[SPW_ATTENTION_TABLES].data, pass.tables);
  rig_.submit(run_);

  const uint64_t size = shape_.head_size;
  uint64_t products = 0;
  for (size_t t = 0; t < pass.tokens.size(); ++t) {
    const Token& token = pass.tokens[t];
    Slot& slot = sequences_[token.sequence - sequences_.data()].slots[token.visible.back()];
    for (uint64_t head = 0; head < shape_.kv_heads; ++head) {
      slot.keys.push_back(turned_head(keys[t] + head * size, key_norm_, slot.position));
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
      attend(turned_head(query, query_norm_, pass.positions[t]), pass.tokens[t], head, out);
      for (uint64_t i = 0; i < size && shape_.gated; ++i) {
        out[i].value *= logistic(query[size + i]);
        out[i].bound *= logistic(query[size + i]);
      }
    }
  }
  const std::string what = describe(pass);
  Matrix got = rig_.read(operands[SPW_ATTENTION_OUT]);
  expect_close(what, got, expected);
  expect_other_slots_untouched(what);
  rig_.expect_margins_untouched(what);
  return got;
}

void Attention::keep_path(size_t index, int32_t node) {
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

uint64_t Attention::slot_offset(const Sequence& sequence, int32_t slot) const {
  return sequence.pages.at(slot / SPW_PAGE_SLOTS) * cache_.stride +
         slot % SPW_PAGE_SLOTS * slot_bytes_;
}

void Attention::expect_other_slots_untouched(const std::string& what) const {
  std::vector<uint8_t> bytes = rig_.read(cache_.data, cache_.rows * cache_.stride);
  for (const uint64_t offset : written_slots_) std::fill_n(&bytes[offset], slot_bytes_, poison);
  expect_same_bytes(what + ": the cache outside the tokens' slots", bytes,
                    std::vector<uint8_t>(bytes.size(), poison));
}

std::string Attention::describe(const Pass& pass) const {
  std::string text = fmt::format(
      "attention with {} heads, {} KV heads, head size {}, {} cache, {} rotary {}, {}norms, {} "
      "operands, positions from {}, keys near {}, values near {}, window {}, rotary gain {}, "
      "{}{}{}segments",
      shape_.heads, shape_.kv_heads, shape_.head_size,
      shape_.cache_type == SPW_TYPE_KV_Q8 ? "Q8" : "F16", frequencies_.columns,
      shape_.rotary_halves ? "halves" : "neighbours", shape_.norms ? "" : "no ",
      shape_.layout == Layout::dense ? "dense" : "unaligned, strided", shape_.first_position,
      shape_.key_size, shape_.value_size, shape_.window, shape_.rotary_gain,
      shape_.sinks ? "sinks, " : "", shape_.gated ? "gates, " : "",
      shape_.borrows ? "borrowed slots, " : "");
  for (const spw_segment& segment : pass.segments) {
    text += fmt::format(" ({} {} from slot {})", segment.token_count,
                        segment.mask_words > 0 ? "nodes" : "tokens", segment.first_slot);
  }
  return text;
}

}  // namespace spillway::conformance
