#include "model/hyperparameters.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numbers>

#include "host/error.hpp"
#include "model/file_checks.hpp"

namespace spillway {

namespace {

struct UnsupportedKey {
  std::string_view key;
  std::string_view feature;
  double neutral = 0;  // besides 0, which means unset
};

constexpr std::array<UnsupportedKey, 10> unsupported_keys = {{
    {"expert_count", "routed experts"},
    {"attention.max_alibi_bias", "ALiBi"},
    {"attention.clamp_kqv", "clamped attention"},
    {"attn_logit_softcapping", "capped attention scores"},
    {"final_logit_softcapping", "capped logits"},
    {"logit_scale", "scaled logits", 1},
    {"embedding_scale", "scaled embeddings", 1},
    {"residual_scale", "a scaled residual", 1},
    {"rope.scaling.attn_factor", "scaled rotary amplitudes", 1},
    {"rope.scaling.alpha", "NTK rotary scaling", 1},
}};

class ArchitectureKeys {
 public:
  explicit ArchitectureKeys(const Metadata& metadata)
      : metadata_(metadata), prefix_(metadata.get<std::string>("general.architecture") + ".") {}

  template <class T>
  std::optional<T> find(std::string_view key) const {
    return metadata_.find<T>(full(key));
  }

  uint32_t size(std::string_view key, int64_t most, std::optional<int64_t> otherwise = {}) const {
    const int64_t value = required(key, otherwise);
    if (value < 1 || value > most) reject(key, value, fmt::format("from 1 to {}", most));
    return static_cast<uint32_t>(value);
  }

  double positive(std::string_view key, std::optional<double> otherwise = {}) const {
    const double value = required(key, otherwise);
    if (!(value > 0 && value <= std::numeric_limits<float>::max())) {
      reject(key, value, "a positive number");
    }
    return value;
  }

  // For keys in which 0 means unset.
  double positive_or(std::string_view key, double otherwise) const {
    return find<double>(key).value_or(0) == 0 ? otherwise : positive(key);
  }

  template <class T>
  [[noreturn]] void reject(std::string_view key, T value, std::string_view rule) const {
    refuse("{}: {} is {}, but must be {}. Convert the model again.", metadata_.origin(), full(key),
           value, rule);
  }

  template <class T>
  [[noreturn]] void unsupported(std::string_view feature, std::string_view key, T value) const {
    refuse("{} uses {} ({} is {}), which spillway does not support. Use another model.",
           metadata_.origin(), feature, full(key), value);
  }

 private:
  std::string full(std::string_view key) const { return prefix_ + std::string(key); }

  template <class T>
  T required(std::string_view key, std::optional<T> otherwise) const {
    return otherwise ? find<T>(key).value_or(*otherwise) : metadata_.get<T>(full(key));
  }

  const Metadata& metadata_;
  std::string prefix_;
};

void check_supported(const ArchitectureKeys& keys) {
  for (const auto& [key, feature, neutral] : unsupported_keys) {
    const double value = keys.find<double>(key).value_or(0);
    if (value != 0 && value != neutral) keys.unsupported(feature, key, value);
  }
  if (!keys.find<bool>("attention.causal").value_or(true)) {
    keys.unsupported("attention in both directions", "attention.causal", false);
  }
}

void read_rotary_keys(const ArchitectureKeys& keys, Hyperparameters& sizes) {
  const uint32_t turned = keys.size("rope.dimension_count", sizes.head_size, sizes.head_size);
  if (turned % 2 != 0) keys.reject("rope.dimension_count", turned, "even");
  sizes.rotary_pairs = turned / 2;
  sizes.rotary_base = keys.positive("rope.freq_base", 10000);

  const std::string scaling = keys.find<std::string>("rope.scaling.type").value_or("linear");
  if (scaling == "linear") {
    sizes.rotary_stretch =
        keys.positive_or("rope.scaling.factor", keys.positive_or("rope.scale_linear", 1));
  } else if (scaling == "llama3") {
    const Llama3Scaling read{keys.positive("rope.scaling.factor"),
                             keys.positive("rope.scaling.original_context_length"),
                             keys.positive("rope.scaling.low_freq_factor"),
                             keys.positive("rope.scaling.high_freq_factor")};
    if (read.high_turns < read.low_turns) {
      keys.reject("rope.scaling.high_freq_factor", read.high_turns, "at least low_freq_factor");
    }
    sizes.llama3_scaling = read;
  } else if (scaling != "none") {
    keys.unsupported("a kind of rotary scaling", "rope.scaling.type", printable(scaling));
  }
}

}  // namespace

Hyperparameters read_hyperparameters(const Metadata& metadata) {
  constexpr int64_t most_width = 1 << 20;
  constexpr int64_t most_heads = 1024;
  constexpr int64_t most_head_size = 1024;
  constexpr int64_t most_context = std::numeric_limits<int32_t>::max();
  const ArchitectureKeys keys(metadata);
  check_supported(keys);

  Hyperparameters sizes;
  sizes.layers = keys.size("block_count", most_layers);
  sizes.context = keys.size("context_length", most_context);
  // Within its window, windowed attention is full attention.
  if (keys.find<int64_t>("attention.sliding_window").value_or(0) != 0) {
    sizes.context = std::min(sizes.context, keys.size("attention.sliding_window", most_context));
  }
  sizes.hidden = keys.size("embedding_length", most_width);
  sizes.feed_forward = keys.size("feed_forward_length", most_width);
  sizes.epsilon = static_cast<float>(keys.positive("attention.layer_norm_rms_epsilon"));

  sizes.heads = keys.size("attention.head_count", most_heads);
  sizes.kv_heads = keys.size("attention.head_count_kv", most_heads, sizes.heads);
  if (sizes.heads % sizes.kv_heads != 0) {
    keys.reject("attention.head_count_kv", sizes.kv_heads,
                fmt::format("a divisor of the {} heads", sizes.heads));
  }
  sizes.head_size = keys.size("attention.key_length", most_head_size, sizes.hidden / sizes.heads);
  if (sizes.head_size % 2 != 0) keys.reject("attention.key_length", sizes.head_size, "even");
  const uint32_t value_size = keys.size("attention.value_length", most_head_size, sizes.head_size);
  if (value_size != sizes.head_size) {
    keys.unsupported("values of another size than its keys", "attention.value_length", value_size);
  }
  sizes.attention_scale =
      static_cast<float>(keys.positive_or("attention.scale", 1 / std::sqrt(sizes.head_size)));
  read_rotary_keys(keys, sizes);
  return sizes;
}

std::vector<double> rotary_frequencies(double base, uint32_t pairs) {
  std::vector<double> frequencies(pairs);
  for (uint32_t i = 0; i < pairs; ++i) {
    frequencies[i] = std::pow(base, -static_cast<double>(i) / pairs);
  }
  return frequencies;
}

std::vector<float> Llama3Scaling::divisors(double base, uint32_t pairs) const {
  std::vector<float> result;
  for (const double frequency : rotary_frequencies(base, pairs)) {
    const double turns = original_context * frequency / (2 * std::numbers::pi);
    const double kept = std::clamp((turns - low_turns) / (high_turns - low_turns), 0.0, 1.0);
    result.push_back(static_cast<float>(1 / ((1 - kept) / factor + kept)));
  }
  return result;
}

}  // namespace spillway
