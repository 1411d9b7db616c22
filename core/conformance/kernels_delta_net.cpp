#include "conformance/kernels_delta_net.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.hpp"

namespace spillway::conformance {
namespace {

constexpr double delta_epsilon = 0x1p-6;  // large, so that leaving it out shows
// Everything is F32. This covers the roundings between a token's inputs and its effect.
constexpr double token_error = 16 * f32_step;

double inner(const double* left, const double* right, uint64_t count) {
  return std::inner_product(left, left + count, right, 0.0);
}

}  // namespace

DeltaStates::DeltaStates(Rig& rig, const DeltaShape& shape, size_t states)
    : rig_(rig),
      shape_(shape),
      taps_(random_matrix(random_, shape.channels(), shape.taps, 0.7F)),
      rates_(1, shape.heads),
      decay_bias_(random_matrix(random_, 1, shape.heads)),
      norm_(random_matrix(random_, 1, shape.value_size, 0.3F, 1)),
      start_{{shape.heads * shape.value_size, shape.key_size},
             std::vector<double>(shape.heads * shape.value_size),
             {shape.taps, shape.channels()}},
      states_(states) {
  // Some heads remember for hundreds of tokens, and some forget nearly all at each.
  constexpr float rates[] = {-0.003F, -0.1F, -12, -0.02F, -1};
  for (uint64_t head = 0; head < shape.heads; ++head) rates_[0][head] = rates[head % 5];
  const uint64_t floats = spw_delta_state_floats(shape.channels(), shape.taps, shape.heads,
                                                 shape.key_size, shape.value_size);
  const uint64_t gap = shape.layout == Layout::dense ? 0 : 16;
  const uint64_t stride = floats * sizeof(float) + 3 * gap;
  device_states_ = {rig.allocate(states * stride, gap), states, floats, stride, SPW_TYPE_F32};
}

spw::Operation DeltaStates::allocate_operation(uint64_t tokens, uint64_t segments) {
  const Layout layout = shape_.layout;
  const auto rows = [&](uint64_t columns) { return rig_.matrix(tokens, columns, layout); };
  const uint64_t width = shape_.heads * shape_.value_size;
  return {SPW_DELTA_NET,
          {rows(width), rows(shape_.channels()), rows(width), rows(shape_.heads),
           rows(shape_.heads), device_states_,
           spw::integers(rig_.allocate(segments * sizeof(spw_delta_segment)), segments, 8),
           rig_.matrix(taps_), rig_.matrix(rates_, layout), rig_.matrix(decay_bias_, layout),
           rig_.matrix(norm_, layout)},
          {{"key_size", static_cast<double>(shape_.key_size)},
           {"value_size", static_cast<double>(shape_.value_size)},
           {"epsilon", delta_epsilon},
           {"tiled_heads", shape_.tiled_heads ? 1.0 : 0.0}}};
}

// Steps 1 and 2.
std::vector<double> DeltaStates::convolve(Matrix& history, const Entry& entry) const {
  std::copy(history[1], history[shape_.taps], history[0]);
  std::ranges::copy(entry.mixed, history[shape_.taps - 1]);
  std::vector<double> channels(history.columns);
  for (uint64_t channel = 0; channel < history.columns; ++channel) {
    double sum = 0;
    for (uint64_t i = 0; i < shape_.taps; ++i) {
      sum += static_cast<double>(taps_[channel][i]) * history[i][channel];
    }
    channels[channel] = sum * logistic(sum);
  }
  const uint64_t size = shape_.key_size;
  for (uint64_t head = 0; head < 2 * shape_.key_heads; ++head) {
    double* x = &channels[head * size];
    double length = std::sqrt(inner(x, x, size) + delta_epsilon);
    if (head < shape_.key_heads) length *= std::sqrt(static_cast<double>(size));
    for (uint64_t i = 0; i < size; ++i) x[i] /= length;
  }
  return channels;
}

// Steps 3 and 4, and what each head's query then reads. They never lengthen an earlier error.
std::vector<Expected> DeltaStates::advance(Settled& state, const Entry& entry) const {
  const std::vector<double> channels = convolve(state.history, entry);
  const uint64_t size = shape_.key_size;
  const double* values = &channels[2 * shape_.key_heads * size];
  std::vector<Expected> read(state.memory.rows);
  for (uint64_t head = 0; head < shape_.heads; ++head) {
    const uint64_t key_head =
        shape_.tiled_heads ? head % shape_.key_heads : head / (shape_.heads / shape_.key_heads);
    const double* query = &channels[key_head * size];
    const double* key = query + shape_.key_heads * size;
    const double step = static_cast<double>(entry.decay[head]) + decay_bias_[0][head];
    const double kept = std::exp(rates_[0][head] * std::log1p(std::exp(step)));
    for (uint64_t at = head * shape_.value_size; at < (head + 1) * shape_.value_size; ++at) {
      double* column = state.memory[at];
      const double terms =
          std::sqrt(inner(column, column, size)) + std::abs(values[at]) + shape_.input_size;
      state.errors[at] = kept * state.errors[at] + token_error * terms;
      for (uint64_t i = 0; i < size; ++i) column[i] *= kept;
      const double change =
          (values[at] - inner(key, column, size)) * logistic(entry.strength[head]);
      for (uint64_t i = 0; i < size; ++i) column[i] += key[i] * change;
      read[at] = {inner(query, column, size), state.errors[at] / std::sqrt(size)};
    }
  }
  return read;
}

// Step 5.
void DeltaStates::finish(const std::vector<Expected>& read, const float* gate,
                         Expected* out) const {
  const uint64_t size = shape_.value_size;
  for (uint64_t first = 0; first < read.size(); first += size) {
    double squares = 0;
    double error_squares = 0;
    for (const auto& [value, bound] : std::span(read).subspan(first, size)) {
      squares += square(value) / static_cast<double>(size);
      error_squares += square(bound) / static_cast<double>(size);
    }
    const double root = std::sqrt(squares + delta_epsilon);
    const double root_error = std::sqrt(error_squares) / root + token_error;
    for (uint64_t at = first; at < first + size; ++at) {
      const double factor = norm_[0][at - first] * logistic(gate[at]) * gate[at] / root;
      out[at] = {read[at].value * factor,
                 (read[at].bound + std::abs(read[at].value) * root_error) * std::abs(factor)};
    }
  }
}

void DeltaStates::follow(const spw_delta_segment& segment, const std::vector<Entry>& tokens,
                         const Matrix& gates, Table<Expected>& expected) {
  auto [state, entries] = segment.source < 0 ? State{start_} : states_[segment.source];
  if (std::ssize(entries) < segment.logged) fail("a case takes up more than its log holds");
  entries.resize(segment.logged);
  const auto own = std::span(tokens).subspan(segment.first_token, segment.token_count);
  entries.insert(entries.end(), own.begin(), own.end());
  for (int32_t done = 0;; ++done) {
    if (done == segment.settled) {
      states_[segment.target] = {state, {entries.begin() + done, entries.end()}};
    }
    if (segment.snapshot >= 0 && done == segment.snapshot_after)
      states_[segment.snapshot] = {state};
    if (done == std::ssize(entries)) return;
    const std::vector<Expected> read = advance(state, entries[done]);
    const int32_t token = segment.first_token + done - segment.logged;
    if (done >= segment.logged) finish(read, gates[token], expected[token]);
  }
}

Matrix DeltaStates::pass(const std::vector<DeltaStep>& steps, uint64_t replay_key) {
  std::vector<spw_delta_segment> segments;
  int32_t count = 0;
  for (const DeltaStep& step : steps) {
    segments.push_back({count, step.tokens, step.source, step.target, step.logged,
                        step.logged + step.tokens - step.unsettled, step.snapshot,
                        step.snapshot_after});
    count += step.tokens;
  }
  if (replay_key == 0 || replay_key != run_.replay_key) {
    run_ = rig_.prepare({allocate_operation(count, segments.size())}, replay_key);
  }
  const std::vector<spw_operand>& operands = run_.operations[0].operands;
  const auto draw = [&](int index, float size) {
    Matrix values = random_matrix(random_, count, operands[index].columns, size);
    rig_.write(operands[index], values);
    return values;
  };
  const Matrix mixed = draw(SPW_DELTA_MIXED, shape_.input_size);
  const Matrix gates = draw(SPW_DELTA_GATE, 1);
  // Large inputs come with decays whose exponential is beyond F32.
  const Matrix decay = draw(SPW_DELTA_DECAY, shape_.input_size > 1 ? 60 : 1);
  const Matrix strength = draw(SPW_DELTA_STRENGTH, 2);
  rig_.write(operands[SPW_DELTA_SEGMENTS].data, segments);
  const uint64_t stride = device_states_.stride;
  std::vector<uint8_t> before = rig_.read(device_states_.data, states_.size() * stride);
  rig_.submit(run_);

  std::vector<Entry> tokens(count);
  for (int32_t t = 0; t < count; ++t) {
    tokens[t] = {
        {mixed[t], mixed[t + 1]}, {decay[t], decay[t + 1]}, {strength[t], strength[t + 1]}};
  }
  Table<Expected> expected(gates.rows, gates.columns);
  const std::vector<uint8_t> after = rig_.read(device_states_.data, before.size());
  for (const spw_delta_segment& segment : segments) {
    follow(segment, tokens, gates, expected);
    for (const int32_t written : {segment.target, segment.snapshot}) {
      if (written < 0) continue;
      std::copy_n(&after[written * stride], device_states_.columns * sizeof(float),
                  &before[written * stride]);
    }
  }
  const std::string what = describe(segments);
  Matrix got = rig_.read(operands[SPW_DELTA_OUT]);
  expect_close(what, got, expected);
  expect_same_bytes(what + ": the states that it does not write", after, before);
  rig_.expect_margins_untouched(what);
  return got;
}

std::string DeltaStates::describe(const std::vector<spw_delta_segment>& segments) const {
  std::string text = fmt::format(
      "delta_net with {} {} heads of [{}, {}], {} key heads, {} taps, {} operands near {}, "
      "segments",
      shape_.heads, shape_.tiled_heads ? "tiled" : "grouped", shape_.key_size, shape_.value_size,
      shape_.key_heads, shape_.taps,
      shape_.layout == Layout::dense ? "dense" : "unaligned, strided", shape_.input_size);
  for (const spw_delta_segment& segment : segments) {
    text += fmt::format(" ({} logged and {} tokens from state {}, {} settled in {}, {} in {})",
                        segment.logged, segment.token_count, segment.source, segment.settled,
                        segment.target, segment.snapshot_after, segment.snapshot);
  }
  return text;
}

}  // namespace spillway::conformance
