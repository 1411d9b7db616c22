#pragma once

#include <string>

#include "engine/runtime.hpp"

namespace spillway {

// The path at which storage opens the model that a user has named.
std::string locate_model(const std::string& name, const Progress& progress);

}  // namespace spillway
