// convolve: a dilated causal convolution with its states, on the device and in the reference.
#include <cmath>

#include "conformance/kernels_recurrent_passes.hpp"
#include "spillway/stream_operations.h"

namespace spillway::conformance {
namespace {

class Convolution {
 public:
  struct Shape {
    uint64_t channels;
    uint64_t taps;
    uint64_t dilation;
    Layout layout = Layout::dense;
    float input_size = 1;
  };

  Convolution(Rig& rig, const Shape& shape, size_t states)
      : rig_(rig),
        shape_(shape),
        taps_(random_matrix(random_, shape.channels, shape.taps, 0.7F)),
        states_(rig, states,
                spw_convolution_state_floats(shape.channels, shape.taps, shape.dilation),
                shape.layout, {(shape.taps - 1) * shape.dilation + 1, shape.channels}) {}

  // As `DeltaStates::pass`.
  Matrix pass(const std::vector<DeltaStep>& steps, uint64_t replay_key = 0) {
    const RecurrentPass pass(steps);
    if (replay_key == 0 || replay_key != run_.replay_key) {
      run_ = rig_.prepare({allocate_operation(pass)}, replay_key);
    }
    const std::vector<spw_operand>& operands = run_.operations[0].operands;
    const Matrix before = rig_.draw(random_, operands[SPW_CONVOLVE_OUT], shape_.input_size);
    const Matrix in = rig_.draw(random_, operands[SPW_CONVOLVE_IN], shape_.input_size);
    const std::string what = fmt::format(
        "convolve with {} channels, {} taps, dilation {}, {} operands near {}, {}", shape_.channels,
        shape_.taps, shape_.dilation, name_of(shape_.layout), shape_.input_size, pass.describe());
    states_.submit(what, run_, SPW_CONVOLVE_SEGMENTS, pass);

    std::vector<Entry> tokens(in.rows);
    for (uint64_t t = 0; t < in.rows; ++t) tokens[t].assign(in[t], in[t + 1]);
    Table<Expected> expected(in.rows, in.columns);
    states_.follow(pass, tokens, [&](Matrix& history, const Entry& entry, int32_t token) {
      push_row(history, entry);
      for (uint64_t channel = 0; channel < in.columns && token >= 0; ++channel) {
        expected[token][channel] = reference(history, channel, before[token][channel]);
      }
    });
    return rig_.verify(what, operands[SPW_CONVOLVE_OUT], expected);
  }

 private:
  using Entry = std::vector<float>;

  spw::Operation allocate_operation(const RecurrentPass& pass) {
    const auto rows = [&] { return rig_.matrix(pass.tokens, shape_.channels, shape_.layout); };
    return {SPW_CONVOLVE,
            {rows(), rows(), states_.operand(),
             rig_.place(spw::integers(nullptr, pass.segments.size(), 8)), rig_.matrix(taps_)},
            {{"dilation", static_cast<double>(shape_.dilation)}}};
  }

  Expected reference(const Matrix& history, uint64_t channel, double before) const {
    double sum = 0;
    double magnitude = 0;
    for (uint64_t i = 0; i < shape_.taps; ++i) {
      const double term =
          static_cast<double>(taps_[channel][i]) * history[i * shape_.dilation][channel];
      sum += term;
      magnitude += std::abs(term);
    }
    const double steps = static_cast<double>(shape_.taps) + sigmoid_steps;
    return {before + sum * logistic(sum), f32_step * (steps * magnitude + std::abs(before))};
  }

  Rig& rig_;
  Shape shape_;
  Random random_{19};
  Matrix taps_;
  RecurrentStates<Matrix, Entry> states_;  // the settled part is the latest inputs, oldest first
  Rig::Run run_;
};

}  // namespace

void add_convolution_cases(KernelSuite& suite) {
  add_recurrent_cases<Convolution>(suite, "Convolution",
                                   {{2560, 4, 3},
                                    {1, 2, 1},
                                    {173, 8, 8, Layout::awkward},
                                    {64, 3, 5, Layout::awkward, 1e6F},
                                    {1031, 2, 8}});
  suite.add_for_shapes("ConvolutionTakesFourWideStreams", keep_and_drop_logged_tokens<Convolution>,
                       {{10240, 4, 3}});
}

}  // namespace spillway::conformance
