#pragma once

#include "hub/repository.hpp"
#include "model/gguf.hpp"

namespace spillway {

// Reads only the model's headers from the hub.
ModelFiles preview_model(Repository& repository, const Selection& selection);

}  // namespace spillway
