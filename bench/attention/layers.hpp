// One layer's operations in the shapes of published models, with random operands.
#pragma once

#include <span>
#include <string_view>

#include "conformance/kernels_rig.hpp"

namespace spillway::bench {

struct Layer {
  std::string_view name;
  std::string_view operation;
  uint64_t heads;     // or streams
  uint64_t kv_heads;  // of a projection, the rows of each head
  uint64_t head_size;
  uint64_t window = 0;
  bool sinks = false;
  bool gated = false;  // of an index, its pools; of streams, with a gate for each element
  uint64_t pool = 0;   // of a selection of 2,048 slots, or of entries
  uint64_t rotary_pairs = 0;
  int32_t type = SPW_TYPE_KV_F16;  // of the cache or the weights
  bool row_decays = false;
  uint64_t iterations = 0;
  uint64_t value_size = 0;  // where it is smaller than `head_size`
  bool head_selections = false;
};

std::span<const Layer> layers();

// Several such layers in a row, each with a cache, a state or weights of its own, so that a GPU's
// cache does not hold them.
std::vector<spw::Operation> repeated_layer(conformance::Rig& rig, const Layer& layer,
                                           uint64_t tokens, uint64_t context);

}  // namespace spillway::bench
