// The header of a synthetic model.
#pragma once

#include <vector>

#include "model/metadata.hpp"
#include "model/model.hpp"
#include "model/synth.hpp"
#include "model/synth/spreads.hpp"

namespace spillway {

// The value of general.description, by which a synthetic file is told from a real model.
inline constexpr std::string_view synth_mark = "Random weights, written by spillway synth";
inline constexpr int64_t synth_end_token = 2;

struct Blueprint {
  Metadata metadata;
  std::vector<Tensor> tensors;
  std::vector<Spread> spreads;         // of each tensor
  std::string output_name;             // of the matrix that makes the logits
  std::vector<float> rotary_divisors;  // the contents of rope_freqs.weight
  uint32_t experts = 0;                // of a layer
};

Blueprint draw_blueprint(const SynthRequest& request);

}  // namespace spillway
