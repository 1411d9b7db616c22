// delta_net: the states of a Gated DeltaNet or of KDA, on the device and in the reference.
#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>
#include <string>
#include <vector>

#include "conformance/kernels_recurrence.hpp"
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
  bool row_decays = false;  // one for each row of a head's memory
  double decay_floor = 0;
  double key_epsilon = 0;
  bool sigmoid_gate = false;

  uint64_t channels() const { return 2 * key_heads * key_size + heads * value_size; }
  uint64_t decays() const { return row_decays ? heads * key_size : heads; }
};

inline constexpr double delta_epsilon = 0x1p-6;  // large, so that leaving it out shows
// Everything is F32. This covers the roundings between a token's inputs and its effect.
inline constexpr double token_error = 16 * f32_step;

inline double dot_product(const double* left, const double* right, uint64_t count) {
  return std::inner_product(left, left + count, right, 0.0);
}

class DeltaStates {
 public:
  using Shape = DeltaShape;

  DeltaStates(Rig& rig, const DeltaShape& shape, size_t states)
      : rig_(rig),
        shape_(shape),
        taps_(random_matrix(random_, shape.channels(), shape.taps, 0.7F)),
        rates_(1, shape.heads),
        decay_bias_(random_matrix(random_, 1, shape.decays(), 1, shape.decay_floor == 0 ? 0 : -2)),
        norm_(random_matrix(random_, 1, shape.value_size, 0.3F, 1)),
        states_(rig, states,
                spw_decaying_state_floats(shape.channels(), shape.taps, shape.heads, shape.key_size,
                                          shape.value_size, shape.decays()),
                shape.layout,
                {{shape.heads * shape.value_size, shape.key_size},
                 std::vector<double>(shape.heads * shape.value_size),
                 {shape.taps, shape.channels()}}) {
    // Some heads remember for hundreds of tokens, and some forget nearly all at each.
    constexpr float rates[] = {-0.003F, -0.1F, -12, -0.02F, -1};
    constexpr float floored_rates[] = {-3, -1, -12, -0.02F, -2};
    for (uint64_t head = 0; head < shape.heads; ++head) {
      rates_[0][head] = (shape.decay_floor == 0 ? rates : floored_rates)[head % 5];
    }
  }

  // Runs a pass with new random tokens, holds it against the reference and returns its output.
  // With a `replay_key`, the operands keep the addresses and shapes of the first such pass.
  Matrix pass(const std::vector<DeltaStep>& steps, uint64_t replay_key = 0) {
    const RecurrentPass pass(steps);
    if (replay_key == 0 || replay_key != run_.replay_key) {
      run_ = rig_.prepare({allocate_operation(pass.tokens, pass.segments.size())}, replay_key);
    }
    const std::vector<spw_operand>& operands = run_.operations[0].operands;
    const auto draw = [&](int at, float size) { return rig_.draw(random_, operands[at], size); };
    const Matrix mixed = draw(SPW_DELTA_MIXED, shape_.input_size);
    const Matrix gates = draw(SPW_DELTA_GATE, 1);
    // Large inputs come with decays whose exponential is beyond F32.
    const Matrix decay = draw(SPW_DELTA_DECAY, shape_.input_size > 1 ? 60 : 1);
    const Matrix strength = draw(SPW_DELTA_STRENGTH, 2);
    const std::string what = describe(pass);
    states_.submit(what, run_, SPW_DELTA_SEGMENTS, pass);

    std::vector<Entry> tokens(pass.tokens);
    for (int32_t t = 0; t < pass.tokens; ++t) {
      tokens[t] = {
          {mixed[t], mixed[t + 1]}, {decay[t], decay[t + 1]}, {strength[t], strength[t + 1]}};
    }
    Table<Expected> expected(gates.rows, gates.columns);
    states_.follow(pass, tokens, [&](Settled& state, const Entry& entry, int32_t token) {
      const std::vector<Expected> read = advance(state, entry);
      if (token >= 0) finish(read, gates[token], expected[token]);
    });
    return rig_.verify(what, operands[SPW_DELTA_OUT], expected);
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

  spw::Operation allocate_operation(uint64_t tokens, uint64_t segments) {
    const Layout layout = shape_.layout;
    const auto rows = [&](uint64_t columns) { return rig_.matrix(tokens, columns, layout); };
    const uint64_t width = shape_.heads * shape_.value_size;
    spw::Operation operation{
        SPW_DELTA_NET,
        {rows(width), rows(shape_.channels()), rows(width), rows(shape_.decays()),
         rows(shape_.heads), states_.operand(), rig_.place(spw::integers(nullptr, segments, 8)),
         rig_.matrix(taps_), rig_.matrix(rates_, layout), rig_.matrix(decay_bias_, layout),
         rig_.matrix(norm_, layout)},
        {{"key_size", static_cast<double>(shape_.key_size)},
         {"value_size", static_cast<double>(shape_.value_size)},
         {"epsilon", delta_epsilon},
         {"tiled_heads", shape_.tiled_heads ? 1.0 : 0.0}}};
    add_unless_zero(operation, "decay_floor", shape_.decay_floor);
    add_unless_zero(operation, "key_epsilon", shape_.key_epsilon);
    add_unless_zero(operation, "sigmoid_gate", shape_.sigmoid_gate ? 1 : 0);
    return operation;
  }

  // Steps 1 and 2.
  std::vector<double> convolve(Matrix& history, const Entry& entry) const {
    push_row(history, entry.mixed);
    std::vector<double> channels(history.columns);
    for (uint64_t channel = 0; channel < history.columns; ++channel) {
      double sum = 0;
      for (uint64_t i = 0; i < shape_.taps; ++i) {
        sum += static_cast<double>(taps_[channel][i]) * history[i][channel];
      }
      channels[channel] = sum * logistic(sum);
    }
    const uint64_t size = shape_.key_size;
    const double epsilon = shape_.key_epsilon == 0 ? delta_epsilon : shape_.key_epsilon;
    for (uint64_t head = 0; head < 2 * shape_.key_heads; ++head) {
      double* x = &channels[head * size];
      double length = std::sqrt(dot_product(x, x, size) + epsilon);
      if (head < shape_.key_heads) length *= std::sqrt(static_cast<double>(size));
      for (uint64_t i = 0; i < size; ++i) x[i] /= length;
    }
    return channels;
  }

  // The share that step 3 keeps of each row of a head's memory.
  std::vector<double> kept_shares(const Entry& entry, uint64_t head) const {
    std::vector<double> kept(shape_.key_size);
    const double rate = rates_[0][head];
    for (uint64_t row = 0; row < kept.size(); ++row) {
      const uint64_t at = shape_.row_decays ? head * kept.size() + row : head;
      const double x = static_cast<double>(entry.decay[at]) + decay_bias_[0][at];
      kept[row] = std::exp(shape_.decay_floor == 0 ? rate * std::log1p(std::exp(x))
                                                   : shape_.decay_floor * logistic(-rate * x));
    }
    return kept;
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
      const std::vector<double> kept = kept_shares(entry, head);
      const double most_kept = std::ranges::max(kept);
      const double kept_error = most_kept * std::abs(shape_.decay_floor) * sigmoid_steps * f32_step;
      for (uint64_t at = head * shape_.value_size; at < (head + 1) * shape_.value_size; ++at) {
        double* column = state.memory[at];
        const double length = std::sqrt(dot_product(column, column, size));
        const double terms = length + std::abs(values[at]) + shape_.input_size;
        state.errors[at] = most_kept * state.errors[at] + token_error * terms + kept_error * length;
        for (uint64_t i = 0; i < size; ++i) column[i] *= kept[i];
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
        const double factor =
            norm_[0][at - first] * logistic(gate[at]) * (shape_.sigmoid_gate ? 1 : gate[at]) / root;
        out[at] = {read[at].value * factor,
                   (read[at].bound + std::abs(read[at].value) * root_error) * std::abs(factor)};
      }
    }
  }

  std::string describe(const RecurrentPass& pass) const {
    return fmt::format(
        "delta_net with {} {} heads of [{}, {}], {} key heads, {} taps, {} decays, decay floor {}, "
        "key epsilon {}, a {} gate, {} operands near {}, {}",
        shape_.heads, shape_.tiled_heads ? "tiled" : "grouped", shape_.key_size, shape_.value_size,
        shape_.key_heads, shape_.taps, shape_.decays(), shape_.decay_floor, shape_.key_epsilon,
        shape_.sigmoid_gate ? "sigmoid" : "silu", name_of(shape_.layout), shape_.input_size,
        pass.describe());
  }

  Rig& rig_;
  DeltaShape shape_;
  Random random_{11};
  Matrix taps_;
  Matrix rates_;
  Matrix decay_bias_;
  Matrix norm_;
  RecurrentStates<Settled, Entry> states_;
  Rig::Run run_;
};

}  // namespace spillway::conformance
