// One `experts` operation with random contents, on the device and in the reference.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "conformance/kernels_rig.hpp"

namespace spillway::conformance {

struct ExpertShape {
  uint64_t tokens = 0;
  uint64_t hidden = 0;
  uint64_t inner = 0;
  std::array<int32_t, 3> types{};  // of gate, up and down
  uint64_t experts = 5;
  uint64_t choices = 2;
  int32_t curve = SPW_CURVE_SILU;
  unsigned biases = 0;  // bits 0, 1 and 2 give one to gate, up and down
  Layout layout = Layout::dense;
  float gain = 4;  // the deviation of the gates, which at 4 reach every part of a curve
};

class Experts {
 public:
  // With every expert at hand.
  Experts(Rig& rig, const ExpertShape& shape);

  const spw::Operation& operation() const { return operation_; }
  // Other tokens and choices at the same addresses.
  void fill(uint64_t seed);
  // Leaves in the table the experts whose entry is true.
  void offer(const std::vector<bool>& at_hand);
  int32_t expert_of(uint64_t row) const { return choices_[row]; }
  // Holds the output against the reference, and returns it. Of the rows, each `step`th is checked.
  Matrix verify(uint64_t step = 1) const;
  std::string describe() const;

 private:
  std::vector<Expected> project(size_t part, int32_t expert, const std::vector<double>& in,
                                const std::vector<double>& in_variances) const;
  std::vector<Expected> row_reference(uint64_t row) const;

  Rig& rig_;
  ExpertShape shape_;
  spw::Operation operation_;
  // Experts take turns at these, so that a large table costs little. Their biases are their own.
  std::vector<std::array<Weights, 3>> networks_;
  std::vector<std::array<uint64_t, 3>> addresses_;
  std::array<Matrix, 3> biases_;
  Matrix in_;
  Matrix factor_;
  std::vector<int32_t> choices_;
};

}  // namespace spillway::conformance
