#pragma once

#include <cstdint>
#include <string_view>

#include "model/architecture_keys.hpp"
#include "model/rotary.hpp"

namespace spillway {

inline constexpr uint32_t most_layers = 1024;
inline constexpr uint32_t most_context = INT32_MAX;
inline constexpr uint32_t most_width = 1 << 20;
inline constexpr uint32_t most_heads = 1024;
inline constexpr uint32_t most_head_size = 1024;

// What every architecture has, and is the same in all of its layers.
struct Hyperparameters {
  uint32_t layers = 0;
  uint32_t unused_layers = 0;  // which follow them, and predict tokens after the next
  uint32_t context = 0;
  uint32_t hidden = 0;
  uint32_t head_size = 0;
  uint32_t window = 0;  // of the layers that have one
  Rotary rotary;
  float score_gain = 1;  // of latent attention
  float epsilon = 0;
  float logit_cap = 0;
  float embedding_scale = 1;
  float logit_divisor = 1;
};

// Refuses impossible values, and keys that ask for arithmetic that no step does.
Hyperparameters read_hyperparameters(const ArchitectureKeys& keys);

// From attention.key_length and attention.value_length, each followed by `suffix`.
uint32_t read_head_size(const ArchitectureKeys& keys, std::string_view suffix, uint32_t otherwise);

}  // namespace spillway
