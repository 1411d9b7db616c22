#pragma once

#include <functional>
#include <optional>

#include "model/gguf.hpp"

namespace spillway {

struct ModelLocation {
  std::string path;
  std::optional<ModelFiles> headers;  // of a model that is not here, and can only be planned for
};

// From the name that a user gave. Without one, the name is the path.
using ModelLocator = std::function<ModelLocation(const std::string& name)>;

}  // namespace spillway
