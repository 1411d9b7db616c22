// Rotary positions, and the ways of stretching them over a longer context.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace spillway {

class ArchitectureKeys;

// Llama 3.1 slows its long waves by `factor`, keeps its short ones, and blends those between.
struct Llama3Scaling {
  double factor = 8;
  double original_context = 8192;
  double low_turns = 1;   // a pair that turns less often over the original context is slowed fully
  double high_turns = 4;  // one that turns more often is kept

  // What each frequency is divided by, as GGUF's rope_freqs.weight holds it.
  std::vector<float> divisors(double base, uint32_t pairs) const;
  bool operator==(const Llama3Scaling&) const = default;
};

// YaRN does likewise, but blends the frequencies along a ramp over the pairs.
struct YarnScaling {
  double factor = 1;
  double original_context = 0;
  double low_turns = 1;
  double high_turns = 32;
  bool whole_pairs = true;  // the ramp's ends are rounded outwards

  std::vector<float> divisors(double base, uint32_t pairs) const;
  bool operator==(const YarnScaling&) const = default;
};

struct Rotary {
  uint32_t pairs = 0;
  double base = 10000;
  bool halves = true;  // pairs are (i, i + pairs) rather than neighbours
  double stretch = 1;  // linear scaling: positions are divided by it
  std::optional<Llama3Scaling> llama3;
  std::optional<YarnScaling> yarn;
  bool stored_divisors = false;  // rope_freqs.weight divides the frequencies further
  float gain = 1;

  // Radians per position for each pair, but for the stored divisors.
  std::vector<double> frequencies() const;
  bool operator==(const Rotary&) const = default;
};

// Half of the turned part of a head, which `key` gives.
uint32_t read_rotary_pairs(const ArchitectureKeys& keys, std::string_view key, uint32_t head_size);
Rotary read_rotary(const ArchitectureKeys& keys, uint32_t head_size, uint32_t context);

}  // namespace spillway
