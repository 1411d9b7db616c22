// The sizes of the models that can be made.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "model/hyperparameters.hpp"

namespace spillway {

struct SynthShape {
  enum class Biases { none, query_key_value, all };
  struct Routing {
    uint32_t experts;
    uint32_t chosen;
    uint32_t width;  // of one expert
  };

  std::string_view name;
  std::string_view architecture;
  uint32_t layers, hidden, feed_forward, heads, kv_heads, head_size, vocabulary, context;
  double rotary_base;
  bool tied = false;
  std::optional<Llama3Scaling> scaling;
  Biases biases = Biases::none;
  double linear_scaling = 0;
  std::optional<Routing> routing;
  uint32_t window = 0;

  bool is_qwen() const { return architecture.starts_with("qwen"); }
  bool is_gpt_oss() const { return architecture == "gpt-oss"; }
};

std::span<const SynthShape> shape_table();

}  // namespace spillway
