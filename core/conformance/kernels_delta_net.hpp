// delta_net: the states of a Gated DeltaNet, on the device and in the reference. They are opaque,
// so each that a pass writes is shown right by a later pass that reads it.
#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>
#include <string>
#include <vector>

#include "conformance/kernels_suite.hpp"

namespace spillway::conformance {

struct DeltaShape {
  uint64_t key_size = 32;
  uint64_t value_size = 32;
  uint64_t key_heads = 2;
  uint64_t heads = 4;
  uint64_t taps = 4;
  bool tiled_heads = false;
  Layout layout = Layout::dense;
  float input_size = 1;

  uint64_t channels() const { return 2 * key_heads * key_size + heads * value_size; }
};

// A segment. It takes up the `logged` first entries of its source's log, and leaves its last
// `unsettled` entries as the log of its target.
struct DeltaStep {
  int32_t tokens = 0;
  int32_t source = -1;
  int32_t target = 0;
  int32_t logged = 0;
  int32_t unsettled = 0;
  int32_t snapshot = -1;
  int32_t snapshot_after = 0;
};

inline constexpr double delta_epsilon = 0x1p-6;  // large, so that leaving it out shows
// Everything is F32. This covers the roundings between a token's inputs and its effect.
inline constexpr double token_error = 16 * f32_step;

inline double dot_product(const double* left, const double* right, uint64_t count) {
  return std::inner_product(left, left + count, right, 0.0);
}

class DeltaStates {
 public:
  DeltaStates(Rig& rig, const DeltaShape& shape, size_t states)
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
    device_states_ = rig.place(spw::floats(nullptr, states, floats), shape.layout, 16);
  }

  // Runs a pass with new random tokens, holds it against the reference and returns its output.
  // With a `replay_key`, the operands keep the addresses and shapes of the first such pass.
  Matrix pass(const std::vector<DeltaStep>& steps, uint64_t replay_key = 0) {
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
    const auto draw = [&](int at, float size) { return rig_.draw(random_, operands[at], size); };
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
    Matrix got = rig_.verify(what, operands[SPW_DELTA_OUT], expected);
    expect_same_bytes(what + ": the states that it does not write", after, before);
    return got;
  }

 private:
  struct Entry {
    std::vector<float> mixed;
    std::vector<float> decay;
    std::vector<float> strength;
  };
  struct Settled {
    Table<double> memory;        // [heads * b, a]: a row for each column of a head's S
    std::vector<double> errors;  // the greatest length that each row's error may have
    Matrix history;              // [taps, c], the latest last
  };
  struct State {
    Settled settled;
    std::vector<Entry> log;
  };

  spw::Operation allocate_operation(uint64_t tokens, uint64_t segments) {
    const Layout layout = shape_.layout;
    const auto rows = [&](uint64_t columns) { return rig_.matrix(tokens, columns, layout); };
    const uint64_t width = shape_.heads * shape_.value_size;
    return {
        SPW_DELTA_NET,
        {rows(width), rows(shape_.channels()), rows(width), rows(shape_.heads), rows(shape_.heads),
         device_states_, rig_.place(spw::integers(nullptr, segments, 8)), rig_.matrix(taps_),
         rig_.matrix(rates_, layout), rig_.matrix(decay_bias_, layout), rig_.matrix(norm_, layout)},
        {{"key_size", static_cast<double>(shape_.key_size)},
         {"value_size", static_cast<double>(shape_.value_size)},
         {"epsilon", delta_epsilon},
         {"tiled_heads", shape_.tiled_heads ? 1.0 : 0.0}}};
  }

  // Steps 1 and 2.
  std::vector<double> convolve(Matrix& history, const Entry& entry) const {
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
      double length = std::sqrt(dot_product(x, x, size) + delta_epsilon);
      if (head < shape_.key_heads) length *= std::sqrt(static_cast<double>(size));
      for (uint64_t i = 0; i < size; ++i) x[i] /= length;
    }
    return channels;
  }

  // Steps 3 and 4, and what each head's query then reads. They never lengthen an earlier error.
  std::vector<Expected> advance(Settled& state, const Entry& entry) const {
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
            std::sqrt(dot_product(column, column, size)) + std::abs(values[at]) + shape_.input_size;
        state.errors[at] = kept * state.errors[at] + token_error * terms;
        for (uint64_t i = 0; i < size; ++i) column[i] *= kept;
        const double change =
            (values[at] - dot_product(key, column, size)) * logistic(entry.strength[head]);
        for (uint64_t i = 0; i < size; ++i) column[i] += key[i] * change;
        read[at] = {dot_product(query, column, size), state.errors[at] / std::sqrt(size)};
      }
    }
    return read;
  }

  // Step 5.
  void finish(const std::vector<Expected>& read, const float* gate, Expected* out) const {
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

  void follow(const spw_delta_segment& segment, const std::vector<Entry>& tokens,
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

  std::string describe(const std::vector<spw_delta_segment>& segments) const {
    std::string text = fmt::format(
        "delta_net with {} {} heads of [{}, {}], {} key heads, {} taps, {} operands near {}, "
        "segments",
        shape_.heads, shape_.tiled_heads ? "tiled" : "grouped", shape_.key_size, shape_.value_size,
        shape_.key_heads, shape_.taps, name_of(shape_.layout), shape_.input_size);
    for (const spw_delta_segment& segment : segments) {
      text += fmt::format(" ({} logged and {} tokens from state {}, {} settled in {}, {} in {})",
                          segment.logged, segment.token_count, segment.source, segment.settled,
                          segment.target, segment.snapshot_after, segment.snapshot);
    }
    return text;
  }

  Rig& rig_;
  DeltaShape shape_;
  Random random_{11};
  Matrix taps_;
  Matrix rates_;
  Matrix decay_bias_;
  Matrix norm_;
  Settled start_;
  std::vector<State> states_;
  spw_operand device_states_{};
  Rig::Run run_;
};

inline constexpr DeltaShape delta_shapes[] = {{128, 128, 1, 2},
                                              {16, 16, 2, 6, 2, true},
                                              {32, 64, 2, 4, 4, false, Layout::awkward},
                                              {20, 37, 3, 3, 8, true, Layout::awkward}};

inline spw::Operation delta_net_sample(uint64_t tokens, uint64_t width) {
  const auto floats = std::bind_front(spw::floats, nullptr);
  const uint64_t heads = width / 64;
  const uint64_t channels = 128 + width;
  const spw_operand in = floats(tokens, width);
  return {
      SPW_DELTA_NET,
      {in, floats(tokens, channels), in, floats(tokens, heads), floats(tokens, heads),
       floats(4, spw_delta_state_floats(channels, 4, heads, 32, 64)), spw::integers(nullptr, 1, 8),
       floats(channels, 4), floats(1, heads), floats(1, heads), floats(1, 64)},
      {{"key_size", 32}, {"value_size", 64}}};
}

// Single tokens within the taps' reach of the start, a prompt, and passes of few tokens.
inline void recur_from_the_start(KernelSet& kernels, const DeltaShape& shape) {
  Rig rig(kernels);
  DeltaStates states(rig, shape, 1);
  states.pass({{1}});
  for (const int32_t tokens : {1, 150, 1, 2, 16, 17, 1}) states.pass({{tokens, 0, 0}});
  states.pass({{70}});
  states.pass({{1, 0, 0}});
}

inline void add_delta_net_cases(KernelSuite& suite) {
  suite.samples.push_back(delta_net_sample);

  suite.add("DeltaNetRecursWithAnyShape", [](KernelSet& kernels) {
    for (const DeltaShape& shape : delta_shapes) recur_from_the_start(kernels, shape);
    for (const bool tiled : {false, true}) recur_from_the_start(kernels, {32, 32, 3, 6, 3, tiled});
  });

  suite.add("DeltaNetRecursWithHugeInputs",
            [](KernelSet& kernels) { recur_from_the_start(kernels, {.input_size = 1e6F}); });

  suite.add("DeltaNetKeepsAndDropsLoggedTokens", [](KernelSet& kernels) {
    constexpr int32_t full = SPW_MOST_LOGGED;
    constexpr int32_t passes[][3] = {// tokens, logged, unsettled
                                     {1, 2, 3},          {5, 3, 4},       {5, 1, 4}, {4, 0, 4},
                                     {12, 4, full},      {1, full, full}, {3, 7, 9}, {40, 9, full},
                                     {full, full, full}, {33, full, 1},   {1, 1, 0}, {2, 0, 0}};
    for (const DeltaShape& shape : delta_shapes) {
      Rig rig(kernels);
      DeltaStates states(rig, shape, 1);
      states.pass({{.tokens = 3, .unsettled = 3}});
      for (const auto& [tokens, logged, unsettled] : passes) {
        states.pass({{tokens, 0, 0, logged, unsettled}});
      }
    }
  });

  suite.add("DeltaNetGoesOnFromSnapshots", [](KernelSet& kernels) {
    for (const DeltaShape& shape : delta_shapes) {
      Rig rig(kernels);
      DeltaStates states(rig, shape, 3);
      states.pass({{9, -1, 0, 0, 5, 1, 1}});
      // Within the log, at its end, among the tokens, and where the settled part ends.
      for (const int32_t after : {2, 5, 6, 16, 37, 40}) {
        states.pass({{3, 1, 2}});
        states.pass({{40, 0, 0, 5, 5, 1, after}});
      }
      states.pass({{3, 1, 1}, {1, 0, 0, 5}});
    }
  });

  suite.add("DeltaNetRecursInRaggedSegments", [](KernelSet& kernels) {
    for (const DeltaShape& shape : delta_shapes) {
      Rig rig(kernels);
      DeltaStates states(rig, shape, 7);
      states.pass({{33, -1, 4, 0, 6}, {1, -1, 0}, {15, -1, 2, 0, 0, 6, 8}, {64, -1, 1, 0, 2}});
      // Two go on from one state, and one of them settles nothing.
      states.pass({{1, 4, 3, 6, 7}, {18, 4, 5, 2, 1}, {1, 0, 0}, {2, 1, 1, 1, 2}});
      states.pass({{1, 6, 6}, {1, 5, 5, 1}, {1, 4, 4, 6}, {1, 3, 3, 7}, {1, 2, 2}, {1, 1, 1, 2}});
    }
  });

  suite.add("DeltaNetRecursInManySegments", [](KernelSet& kernels) {
    Rig rig(kernels);
    DeltaStates states(rig, {16, 16}, 70);
    std::vector<DeltaStep> steps(70);
    for (int32_t i = 0; i < 70; ++i) steps[i] = {1 + i % 3, -1, 69 - i, 0, i % 2};
    states.pass(steps);
    for (DeltaStep& step : steps) step = {1, step.target, step.target, step.unsettled};
    states.pass(steps);
  });

  suite.add("DeltaNetReadsNewSegmentsWhenReplayed", [](KernelSet& kernels) {
    Rig rig(kernels);
    DeltaStates states(rig, delta_shapes[0], 3);
    const uint64_t key = fresh_replay_key();
    states.pass({{39, -1, 0, 0, 4}, {1, -1, 1}}, key);
    states.pass({{20, 1, 1}, {20, 0, 0, 3, SPW_MOST_LOGGED}}, key);
    states.pass({{39, 0, 0, SPW_MOST_LOGGED, 0, 2, 30}, {1, 1, 1}}, key);
    states.pass({{1, 2, 2}, {39, 0, 1}}, key);
  });

  suite.add("DeltaNetKeepsItsBitsAtOtherAddresses", [](KernelSet& kernels) {
    Rig rig(kernels);
    DeltaStates first(rig, delta_shapes[0], 1);
    DeltaStates second(rig, delta_shapes[0], 2);
    for (const DeltaStep& step : {DeltaStep{50}, {1, 0, 0}, {4, 0, 0, 0, 3}, {1, 0, 0, 2}}) {
      expect_same_bits(fmt::format("delta_net of {} tokens at other addresses", step.tokens),
                       second.pass({step}), first.pass({step}));
    }
  });
}

}  // namespace spillway::conformance
