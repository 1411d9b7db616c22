// Leaving blocks out of a model, as a skip policy advises.
#pragma once

#include "engine/stored_model.hpp"
#include "text/tokenizer.hpp"

namespace spillway {

// Tells one model's file from another's without reading all of it.
std::string fingerprint(const StoredModel& stored);

uint64_t block_bytes(const Model& model, const Block& block);

// For each layer, the mean cosine similarity of its output to its input, on a fixed text.
std::vector<double> measure_similarity(Runtime& runtime, const StoredModel& stored,
                                       const Tokenizer& tokenizer);

// Asks the pipeline's skip policy, removes the blocks, and tells the user what that costs.
void skip_blocks(Runtime& runtime, StoredModel& stored, const Tokenizer& tokenizer);

}  // namespace spillway
