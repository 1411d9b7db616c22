// A table of hashed n-grams (Engram), from which some layers add to the streams.
#pragma once

#include "model/builder.hpp"

namespace spillway {

inline constexpr const char* ngram_table = "per_layer_token_embd.weight";

// The heads of so many layers, one layer's after the other's. The caller sets the boundary.
NgramHash read_ngram_hash(const ModelBuilder& model, size_t layers);

// Has the prologue put the heads' rows in `layer_inputs`. Returns their columns in all.
uint64_t look_up_ngrams(ModelBuilder& model, const NgramHash& hash);

}  // namespace spillway
