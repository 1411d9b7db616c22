#pragma once

#include "base/byte_source.hpp"
#include "model/gguf.hpp"
#include "model/model.hpp"

namespace spillway {

// A draft head guesses the token after next. It is a model of one layer, with an input of its own.
enum class ModelPart { main, draft_head };

bool has_draft_head(const ModelFiles& files);
// As `mtp-` files are.
bool is_only_a_draft_head(const ModelFiles& files);

// Turns the files' tables into the steps of a pass, and reads the vectors. Model::tensors holds
// only the matrices, in order of first use. Refuses, before it reads anything, an architecture, a
// setting or a tensor that the steps would not honour.
Model describe_model(const ModelFiles& files, ByteSource& source, ModelPart part = ModelPart::main);

// The same from the headers alone, with vectors of zeros: enough to plan, but not to run.
Model outline_model(const ModelFiles& files, ModelPart part = ModelPart::main);

}  // namespace spillway
