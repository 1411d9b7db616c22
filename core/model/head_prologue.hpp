// What a draft head (multi-token prediction, `nextn`) has besides one layer of its model's kind.
#pragma once

#include "model/builder.hpp"

namespace spillway {

// From the token's embedding and the hidden state before it, to the residual or the streams.
std::vector<Step> join_hidden_state(ModelBuilder& model, uint32_t streams);

}  // namespace spillway
