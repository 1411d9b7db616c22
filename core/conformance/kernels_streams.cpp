// read_streams, write_streams and match_streams. A matrix without rows is an absent operand.
#include <algorithm>
#include <cmath>

#include "conformance/kernels_suite.hpp"
#include "spillway/stream_operations.h"

namespace spillway::conformance {
namespace {

struct StreamShape {
  uint64_t tokens;
  uint64_t streams;
  uint64_t columns;
  Layout layout = Layout::dense;
  float size = 1;

  std::string describe() const {
    return fmt::format("{} tokens in {} streams of {}, {} and near {}", tokens, streams, columns,
                       name_of(layout), size);
  }
};

// scale * in + bias, for a sigmoid or a softmax.
struct Logits {
  // The second token's are far beyond exp, on both sides.
  Logits(Random& random, uint64_t tokens, uint64_t columns, uint64_t biases, double factor)
      : in(random_matrix(random, tokens, columns, 2)),
        bias(random_matrix(random, biases > 0 ? 1 : 0, biases)),
        scale(factor) {
    for (uint64_t i = 0; i < columns && tokens > 1; ++i) in[1][i] *= 200;
  }

  double at(uint64_t token, uint64_t column, uint64_t bias_column) const {
    return scale * in[token][column] + (bias.rows > 0 ? bias[0][bias_column] : 0);
  }

  Matrix in;
  Matrix bias;
  double scale;
};

void try_reading(KernelSet& kernels, const StreamShape& shape, uint64_t gate_columns, bool biased) {
  constexpr double epsilon = 0.125;  // large, so that leaving it out shows
  const auto& [tokens, streams, columns, layout, size] = shape;
  Random random(columns + gate_columns);
  const bool gated = gate_columns > 0;
  const Matrix in = random_matrix(random, tokens, streams * columns, size);
  const Logits gates(random, gated ? tokens : 0, gate_columns, biased ? streams : 0, 0.75);
  Rig rig(kernels);
  const spw_operand out = rig.matrix(tokens, columns, layout);
  rig.run(
      {{SPW_READ_STREAMS,
        {out, rig.matrix(in, layout), rig.matrix(gates.in, layout), rig.matrix(gates.bias, layout)},
        {{"scale", gates.scale}, {"epsilon", epsilon}}}});

  Table<Expected> expected(tokens, columns);
  const auto count = static_cast<double>(streams);
  for (uint64_t t = 0; t < tokens; ++t) {
    for (uint64_t at = 0; at < in.columns; ++at) {
      const uint64_t stream = at / columns;
      const uint64_t gate = gate_columns == streams ? stream : at;
      Expected& entry = expected[t][at % columns];
      entry.value +=
          in[t][at] * (gated ? logistic(gates.at(t, gate, stream)) + epsilon : 1 / count);
      entry.bound += std::abs(in[t][at]) * (count + sigmoid_steps) * f32_step;
    }
  }
  rig.verify(fmt::format("read_streams of {}, with {} gates{}", shape.describe(), gate_columns,
                         biased ? " and a bias" : ""),
             out, expected);
}

struct Mixing {
  int iterations = 0;  // 0 without mixes
  double epsilon = 0;
};

// One token's M, and the bound of each entry's error.
Table<Expected> mixing_matrix(const Logits& mixes, uint64_t token, uint64_t streams,
                              const Mixing& mixing) {
  Table<Expected> matrix(streams, streams);
  if (mixing.iterations == 0) {
    for (uint64_t i = 0; i < streams; ++i) matrix[i][i].value = 1;
    return matrix;
  }
  const auto divide = [&](bool rows, double epsilon) {
    for (uint64_t line = 0; line < streams; ++line) {
      const auto at = [&](uint64_t i) -> double& {
        return (rows ? matrix[line][i] : matrix[i][line]).value;
      };
      double sum = epsilon;
      for (uint64_t i = 0; i < streams; ++i) sum += at(i);
      for (uint64_t i = 0; i < streams; ++i) at(i) /= sum;
    }
  };
  double largest_logit = 0;
  for (uint64_t row = 0; row < streams; ++row) {
    std::vector<double> logits(streams);
    for (uint64_t i = 0; i < streams; ++i) {
      logits[i] = mixes.at(token, row * streams + i, row * streams + i);
      largest_logit = std::max(largest_logit, std::abs(logits[i]));
    }
    const double peak = std::ranges::max(logits);
    for (uint64_t i = 0; i < streams; ++i) matrix[row][i].value = std::exp(logits[i] - peak);
  }
  divide(true, 0);
  for (Expected& entry : matrix.values) entry.value += mixing.epsilon;
  for (int turn = 0; turn < mixing.iterations; ++turn) {
    if (turn > 0) divide(true, mixing.epsilon);
    divide(false, mixing.epsilon);
  }
  // The roundings of a logit are relative errors of its exponential, and so is each division's.
  const double steps =
      8 * (1 + largest_logit) + 2 * mixing.iterations * static_cast<double>(streams);
  for (Expected& entry : matrix.values) entry.bound = entry.value * steps * f32_step;
  return matrix;
}

void try_writing(KernelSet& kernels, const StreamShape& shape, const Mixing& mixing, bool biased,
                 bool mix_biased) {
  const auto& [tokens, streams, columns, layout, size] = shape;
  Random random(columns + mixing.iterations);
  const Matrix before = random_matrix(random, tokens, streams * columns, size);
  const Matrix in = random_matrix(random, tokens, columns, size);
  const Logits gates(random, tokens, streams, biased ? streams : 0, 0.75);
  const uint64_t entries = streams * streams;
  const Logits mixes(random, mixing.iterations > 0 ? tokens : 0, entries, mix_biased ? entries : 0,
                     1.25);
  Rig rig(kernels);
  std::vector<spw_operand> operands;
  for (const Matrix* values : {&before, &in, &gates.in, &gates.bias, &mixes.in, &mixes.bias}) {
    operands.push_back(rig.matrix(*values, layout));
  }
  rig.run({{SPW_WRITE_STREAMS,
            operands,
            {{"scale", gates.scale},
             {"mix_scale", mixes.scale},
             {"epsilon", mixing.epsilon},
             {"iterations", static_cast<double>(mixing.iterations)}}}});

  Table<Expected> expected(tokens, before.columns);
  const double sum_error = static_cast<double>(streams + 1) * f32_step;
  for (uint64_t t = 0; t < tokens; ++t) {
    const Table<Expected> matrix = mixing_matrix(mixes, t, streams, mixing);
    for (uint64_t to = 0; to < streams; ++to) {
      const double gate = 2 * logistic(gates.at(t, to, to));
      for (uint64_t i = 0; i < columns; ++i) {
        Expected& entry = expected[t][to * columns + i];
        entry = {gate * in[t][i], 2 * std::abs(in[t][i]) * (sum_error + sigmoid_steps * f32_step)};
        for (uint64_t from = 0; from < streams; ++from) {
          const auto [share, bound] = matrix[from][to];
          entry.value += share * before[t][from * columns + i];
          entry.bound += (bound + share * sum_error) * std::abs(before[t][from * columns + i]);
        }
      }
    }
  }
  rig.verify(fmt::format("write_streams of {}, with {} iterations, epsilon {}{}{}",
                         shape.describe(), mixing.iterations, mixing.epsilon,
                         biased ? ", a bias" : "", mix_biased ? ", a mix bias" : ""),
             operands[SPW_WRITE_OUT], expected);
}

// The streams hold NaN before.
void start_streams(KernelSet& kernels, const StreamShape& shape) {
  Random random(shape.columns);
  const Matrix in = random_matrix(random, shape.tokens, shape.columns, shape.size);
  Rig rig(kernels);
  const spw_operand out = rig.matrix(in.rows, shape.streams * in.columns, shape.layout);
  rig.run({{SPW_WRITE_STREAMS, {out, rig.matrix(in, shape.layout)}, {}}});
  Table<Expected> expected(out.rows, out.columns);
  for (uint64_t t = 0; t < out.rows; ++t) {
    for (uint64_t at = 0; at < out.columns; ++at) expected[t][at].value = in[t][at % in.columns];
  }
  rig.verify("write_streams without gates of " + shape.describe(), out, expected);
}

Expected match_of(std::span<const float> key, std::span<const float> query) {
  const auto gate = [](double match) {
    return match == 0 ? 0.5
                      : logistic(std::copysign(std::sqrt(std::max(std::abs(match), 1e-6)), match));
  };
  double product = 0;
  for (size_t i = 0; i < key.size(); ++i) product += static_cast<double>(key[i]) * query[i];
  const double root = std::sqrt(static_cast<double>(key.size()));
  const double match = product / root;
  const double error = 32 * f32_step * root * std::sqrt(mean_square(key) * mean_square(query));
  // The gate never falls as the match grows.
  return {gate(match), gate(match + error) - gate(match - error) + sigmoid_steps * f32_step};
}

void try_matching(KernelSet& kernels, const StreamShape& shape, bool in_place) {
  const auto& [tokens, streams, columns, layout, size] = shape;
  Random random(columns);
  Matrix keys = random_matrix(random, tokens, streams * columns);
  // Also no match at all, one below the floor, and one beyond exp.
  constexpr float key_sizes[] = {1, 3, 0, 1e-8F, 1, 1e6F, 1};
  for (size_t i = 0; i < keys.values.size(); ++i) keys.values[i] *= key_sizes[i / columns % 7];
  const Matrix queries = random_matrix(random, tokens, keys.columns);
  const Matrix values = random_matrix(random, tokens, columns, size);
  Rig rig(kernels);
  const spw_operand key = rig.matrix(keys, layout);
  const spw_operand out = in_place ? key : rig.matrix(tokens, keys.columns, layout);
  rig.run({{SPW_MATCH_STREAMS,
            {out, key, rig.matrix(queries, layout), rig.matrix(values, layout)},
            {}}});

  Table<Expected> expected(tokens, keys.columns);
  for (uint64_t t = 0; t < tokens; ++t) {
    for (uint64_t first = 0; first < keys.columns; first += columns) {
      const auto [gate, bound] =
          match_of({keys[t] + first, columns}, {queries[t] + first, columns});
      for (uint64_t i = 0; i < columns; ++i) {
        expected[t][first + i] = {gate * values[t][i], bound * std::abs(values[t][i])};
      }
    }
  }
  rig.verify(fmt::format("match_streams{} of {}", in_place ? " in place" : "", shape.describe()),
             out, expected);
}

void read_in_each_way(KernelSet& kernels, const StreamShape& shape) {
  try_reading(kernels, shape, 0, false);
  for (const uint64_t gates : {shape.streams, shape.streams * shape.columns}) {
    for (const bool biased : {false, true}) try_reading(kernels, shape, gates, biased);
  }
}

void write_through_gates(KernelSet& kernels, const StreamShape& shape) {
  for (const bool biased : {false, true}) try_writing(kernels, shape, {0, 0.125}, biased, false);
}

// A large epsilon shows where it is added, and few iterations show each of them.
void write_with_mixes(KernelSet& kernels, const StreamShape& shape) {
  try_writing(kernels, shape, {1, 0.125}, false, true);
  try_writing(kernels, shape, {2, 0.125}, true, false);
  try_writing(kernels, shape, {3, 1e-6}, false, false);
  try_writing(kernels, shape, {20, 1e-6}, true, true);
}

void match_in_each_way(KernelSet& kernels, const StreamShape& shape) {
  for (const bool in_place : {false, true}) try_matching(kernels, shape, in_place);
}

}  // namespace

void add_stream_cases(KernelSuite& suite) {
  const std::vector<StreamShape> shapes{{1, 4, 4096},
                                        {3, 4, 2560},
                                        {1, 1, 1},
                                        {9, 2, 1},
                                        {5, 3, 173, Layout::awkward},
                                        {2, SPW_MOST_STREAMS, 9001, Layout::awkward},
                                        {130, 4, 96, Layout::dense, 1e6F},
                                        {33, 5, 20, Layout::awkward, 1e-6F}};
  suite.add_for_shapes("ReadsStreamsWithEachKindOfGate", read_in_each_way, shapes);
  suite.add_for_shapes("StartsStreamsAsCopies", start_streams, shapes);
  suite.add_for_shapes("WritesStreamsThroughGates", write_through_gates, shapes);
  suite.add_for_shapes("MixesStreamsAsItWritesThem", write_with_mixes, shapes);
  suite.add_for_shapes("MatchesStreamsToAValue", match_in_each_way, shapes);
}

}  // namespace spillway::conformance
