#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "model/metadata.hpp"

namespace spillway {

inline constexpr uint32_t most_layers = 1024;

// Llama 3.1 slows its long waves by `factor`, keeps its short ones, and blends those between.
struct Llama3Scaling {
  double factor = 8;
  double original_context = 8192;
  double low_turns = 1;   // a pair that turns less often over the original context is slowed fully
  double high_turns = 4;  // one that turns more often is kept

  // What each frequency is divided by, as GGUF's rope_freqs.weight holds it.
  std::vector<float> divisors(double base, uint32_t pairs) const;
};

// The `<architecture>.*` keys.
struct Hyperparameters {
  uint32_t layers = 0;
  uint32_t context = 0;
  uint32_t hidden = 0;
  uint32_t feed_forward = 0;
  uint32_t heads = 0;
  uint32_t kv_heads = 0;
  uint32_t head_size = 0;
  uint32_t rotary_pairs = 0;
  double rotary_base = 0;
  double rotary_stretch = 1;                    // linear scaling: positions are divided by it
  std::optional<Llama3Scaling> llama3_scaling;  // a GGUF file has rope_freqs.weight instead
  float attention_scale = 0;
  float epsilon = 0;
};

// Refuses impossible values, and keys that ask for arithmetic that no step does.
Hyperparameters read_hyperparameters(const Metadata& metadata);

// Radians per position for each rotary pair, before any scaling.
std::vector<double> rotary_frequencies(double base, uint32_t pairs);

}  // namespace spillway
