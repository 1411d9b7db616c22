// One packing operation and the projections that read it, on the device and in the reference.
#pragma once

#include <string>
#include <vector>

#include "conformance/kernels_rig.hpp"

namespace spillway::conformance {

double curve_reference(int32_t curve, double gate, double factor);
// For each activation, the variance of a product with it, divided by the weight's square.
std::vector<double> product_variances(std::span<const double> in, int32_t type, bool exact);
Expected dot_reference(const float* weights, std::span<const double> in,
                       const std::vector<double>& variances, double addend);

enum class Activations {
  bell,
  // Whole numbers that int8 and bf16 both hold exactly, so that the bound is at its tightest.
  whole,
  // Values near 1e6, a token of zeros, a block of zeros, and tokens of very different sizes.
  extreme
};

struct TileShape {
  int32_t type = SPW_TYPE_F32;
  uint64_t rows = 0;
  bool bias = false;
  bool accumulate = false;
};

struct ProjectionShape {
  uint64_t tokens = 0;
  uint64_t columns = 0;
  std::vector<TileShape> tiles;  // side by side in one output
  const char* packer = SPW_PACK;
  Activations activations = Activations::bell;
  Layout layout = Layout::dense;
  int32_t curve = SPW_CURVE_SILU;
  uint64_t other_types = 0;  // a mask of types that the input is also packed for
};

class Projection {
 public:
  Projection(Rig& rig, ProjectionShape shape);

  const std::vector<spw::Operation>& operations() const { return operations_; }
  // New contents at the same addresses, drawn from `seed`.
  void fill(uint64_t seed);
  // Holds the output against the reference, and returns it.
  Matrix verify() const;
  std::string describe() const;

 private:
  struct Tile {
    Weights weights;
    Matrix bias;
  };

  Table<double> packed_reference() const;

  Rig& rig_;
  ProjectionShape shape_;
  std::vector<spw::Operation> operations_;
  spw_operand out_{};
  Matrix in_;
  Matrix factor_;
  Matrix out_before_;
  std::vector<Tile> tiles_;
};

}  // namespace spillway::conformance
