#include "model/rotary.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "model/architecture_keys.hpp"
#include "model/file_checks.hpp"

namespace spillway {

namespace {

double plain_frequency(double base, uint32_t pair, uint32_t pairs) {
  return std::pow(base, -static_cast<double>(pair) / pairs);
}

float blended_divisor(double factor, double kept) {
  kept = std::clamp(kept, 0.0, 1.0);
  return static_cast<float>(1 / ((1 - kept) / factor + kept));
}

Llama3Scaling read_llama3(const ArchitectureKeys& keys) {
  const Llama3Scaling read{keys.positive("rope.scaling.factor"),
                           keys.positive("rope.scaling.original_context_length"),
                           keys.positive("rope.scaling.low_freq_factor"),
                           keys.positive("rope.scaling.high_freq_factor")};
  if (read.high_turns < read.low_turns) {
    keys.reject("rope.scaling.high_freq_factor", read.high_turns, "at least low_freq_factor");
  }
  return read;
}

YarnScaling read_yarn(const ArchitectureKeys& keys, uint32_t context) {
  const YarnScaling read{keys.positive_or("rope.scaling.factor", 1),
                         keys.positive_or("rope.scaling.original_context_length", context),
                         keys.positive_or("rope.scaling.yarn_beta_slow", 1),
                         keys.positive_or("rope.scaling.yarn_beta_fast", 32),
                         keys.find<bool>("rope.scaling.yarn_truncate").value_or(true)};
  if (read.factor < 1) keys.reject("rope.scaling.factor", read.factor, "at least 1 for YaRN");
  if (read.high_turns < read.low_turns) {
    keys.reject("rope.scaling.yarn_beta_fast", read.high_turns, "at least yarn_beta_slow");
  }
  return read;
}

// The converter files two settings under one key: transformers' attention_factor, which replaces
// the paper's gain, and an attn_factor below 1, which neither transformers nor llama.cpp applies.
float read_yarn_gain(const ArchitectureKeys& keys, double factor) {
  const double stated = keys.positive_or("rope.scaling.yarn_attn_factor", 0);
  return static_cast<float>(stated >= 1 ? stated : 1 + 0.1 * std::log(factor));
}

}  // namespace

std::vector<float> Llama3Scaling::divisors(double base, uint32_t pairs) const {
  std::vector<float> result(pairs);
  for (uint32_t i = 0; i < pairs; ++i) {
    const double turns =
        original_context * plain_frequency(base, i, pairs) / (2 * std::numbers::pi);
    result[i] = blended_divisor(factor, (turns - low_turns) / (high_turns - low_turns));
  }
  return result;
}

std::vector<float> YarnScaling::divisors(double base, uint32_t pairs) const {
  const auto pair_that_makes = [&](double turns) {
    return pairs * std::log(original_context / (turns * 2 * std::numbers::pi)) / std::log(base);
  };
  const double start = pair_that_makes(high_turns);
  const double end = pair_that_makes(low_turns);
  const double first = std::max(whole_pairs ? std::floor(start) : start, 0.0);
  const double last = std::min(whole_pairs ? std::ceil(end) : end, 2.0 * pairs - 1);
  std::vector<float> result(pairs);
  for (uint32_t i = 0; i < pairs; ++i) {
    result[i] = blended_divisor(factor, 1 - (i - first) / std::max(last - first, 0.001));
  }
  return result;
}

std::vector<double> Rotary::frequencies() const {
  std::vector<float> divisors(pairs, 1);
  if (llama3) divisors = llama3->divisors(base, pairs);
  if (yarn) divisors = yarn->divisors(base, pairs);
  std::vector<double> result(pairs);
  for (uint32_t i = 0; i < pairs; ++i) {
    result[i] = plain_frequency(base, i, pairs) / divisors[i] / stretch;
  }
  return result;
}

uint32_t read_rotary_pairs(const ArchitectureKeys& keys, std::string_view key, uint32_t head_size) {
  const uint32_t turned = keys.size(key, head_size, head_size);
  if (turned % 2 != 0) keys.reject(key, turned, "even");
  return turned / 2;
}

Rotary read_rotary(const ArchitectureKeys& keys, uint32_t head_size, uint32_t context) {
  Rotary rotary{.pairs = read_rotary_pairs(keys, "rope.dimension_count", head_size),
                .base = keys.positive("rope.freq_base", 10000)};
  const std::string scaling = keys.find<std::string>("rope.scaling.type").value_or("linear");
  if (scaling == "linear") {
    rotary.stretch =
        keys.positive_or("rope.scaling.factor", keys.positive_or("rope.scale_linear", 1));
  } else if (scaling == "llama3") {
    rotary.llama3 = read_llama3(keys);
  } else if (scaling == "yarn") {
    if (rotary.base <= 1) keys.reject("rope.freq_base", rotary.base, "above 1 for YaRN");
    rotary.yarn = read_yarn(keys, context);
    rotary.gain = read_yarn_gain(keys, rotary.yarn->factor);
  } else if (scaling != "none") {
    keys.unsupported("a kind of rotary scaling", "rope.scaling.type", printable(scaling));
  }
  return rotary;
}

}  // namespace spillway
