// How large the random numbers of each tensor are.
#pragma once

#include "model/model.hpp"
#include "model/synth/shapes.hpp"

namespace spillway {

struct Spread {
  float deviation = 0;
  float mean = 0;  // only of F32 tensors
};

// `layer` is 0 for the tensors outside the layers.
Spread spread_for(const SynthShape& shape, const Tensor& tensor, uint32_t layer);

}  // namespace spillway
