// Leaving blocks out of a model, as a skip policy advises.
#pragma once

#include "engine/engine.hpp"

namespace spillway {

// Tells one model's file from another's without reading all of it.
std::string fingerprint(Engine& engine);

// For each block, the weights that one token takes.
std::vector<uint64_t> bytes_of_blocks(const Model& model);

// Asks the pipeline's skip policy, removes the blocks, and tells the user what that costs.
void skip_blocks(Engine& engine);

}  // namespace spillway
