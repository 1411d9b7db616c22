#pragma once

#include "host/byte_source.hpp"
#include "model/gguf.hpp"
#include "model/model.hpp"

namespace spillway {

// Turns the files' tables into the steps of a pass, and reads the vectors. Model::tensors holds
// only the matrices, in order of first use. Refuses, before it reads anything, an architecture, a
// setting or a tensor that the steps would not honour.
Model describe_model(const ModelFiles& files, ByteSource& source);

// Makes those refusals alone, from the headers.
void check_describable(const ModelFiles& files);

}  // namespace spillway
