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

// What each row of a router is multiplied by, so that some experts are chosen more than others.
std::vector<float> router_gains(uint64_t experts, double skew, uint64_t seed);

}  // namespace spillway
