#pragma once

#include <string>

#include "engine/runtime.hpp"

namespace spillway {

// The path at which storage opens the model that a user has named: a path, hf:owner/repo[:quant],
// or nothing for the default model. Downloads what the cache lacks.
std::string locate_model(const std::string& name, const Progress& progress);

}  // namespace spillway
