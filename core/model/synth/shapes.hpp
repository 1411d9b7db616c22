// The sizes of the models that can be made.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "model/hyperparameters.hpp"

namespace spillway {

inline constexpr std::string_view medium_mix = "Q4_K_M";
inline constexpr std::string_view ngram_table_stem = "per_layer_token_embd";
inline constexpr std::string_view choice_table_name = "ffn_gate_tid2eid.weight";

struct SynthShape {
  enum class Biases { none, query_key_value, all };
  struct Routing {
    uint32_t experts;
    uint32_t chosen;
    uint32_t width;  // of one expert
    uint32_t dense_layers = 0;
    float scale = 1;
    uint32_t groups = 1;         // of which half are used
    uint32_t hashed_layers = 0;  // which choose by the token's number
  };
  // These five are all zeros in a shape without that part.
  struct Recurrence {
    uint32_t heads, key_heads, size;
  };
  struct Latent {
    uint32_t query_rank, rank;
    uint32_t rotated;  // of a key, beside its `head_size`
    uint32_t value_size;
  };
  struct LowRanks {
    uint32_t query, output;
    uint32_t output_groups;
  };
  struct Indexer {
    uint32_t heads, size, top_k;
    uint32_t pool;  // tokens that share a key, or that are chosen together
  };
  struct Ngrams {
    uint32_t heads;
    uint32_t least_rows;  // of each
  };

  // The same in every model that has them.
  static constexpr uint32_t taps = 4;
  static constexpr uint32_t streams = 4;
  static constexpr uint32_t attention_interval = 4;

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
  uint32_t yarn_scaling = 0;
  std::string_view usual_mix = medium_mix;
  Recurrence recurrence{};
  Latent latent{};
  LowRanks low_ranks{};
  Indexer indexer{};
  Ngrams ngrams{};
  uint32_t mixer_rank = 0;
  uint32_t draft_layers = 0;  // after `layers`
  uint32_t rotated = 0;       // of a head, where that is only a part of it
  uint32_t value_size = 0;    // where it is not `head_size`

  uint32_t blocks() const { return layers + draft_layers; }
  bool is_recurrent(uint32_t layer) const {
    return recurrence.size != 0 && layer < layers && (layer + 1) % attention_interval != 0;
  }
  bool is_dense(uint32_t layer) const {
    return layer < std::min(routing.value().dense_layers, layers);
  }
  bool all_biases() const { return biases == Biases::all; }
  bool is_gpt_oss() const { return architecture == "gpt-oss"; }
};

std::span<const SynthShape> shape_table();

}  // namespace spillway
