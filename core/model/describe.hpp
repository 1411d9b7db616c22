#pragma once

#include "base/byte_source.hpp"
#include "model/gguf.hpp"
#include "model/model.hpp"

namespace spillway {

// Turns the files' tables into the steps of a pass, and reads the vectors. Model::tensors holds
// only the matrices, in order of first use. Refuses, before it reads anything, an architecture, a
// setting or a tensor that the steps would not honour.
Model describe_model(const ModelFiles& files, ByteSource& source);

// The same from the headers alone, with vectors of zeros: enough to plan, but not to run.
Model outline_model(const ModelFiles& files);

}  // namespace spillway
