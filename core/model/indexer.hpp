#pragma once

#include "model/layer.hpp"

namespace spillway {

inline constexpr uint32_t most_budget = 1 << 16;

// A layer's indexer, as far as the attention.indexer keys and the model's rotary keys give it.
Indexer indexer_sizes(ModelBuilder& model, const Layer& layer, uint32_t pool, const Rotary& rotary);

}  // namespace spillway
