#include "engine/model_location.hpp"

#include "host/error.hpp"

namespace spillway {

std::string locate_model(const std::string& name, const Progress& /*progress*/) {
  if (name.empty()) refuse("name a model with -m, or with `model:` in the pipeline file.");
  return name;
}

}  // namespace spillway
