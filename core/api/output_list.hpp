#pragma once

#include <vector>

#include "engine/generator.hpp"
#include "spillway/spillway.h"

namespace spillway::api {

// Owns the outputs of the latest pass, and shows them to C.
class OutputList {
 public:
  // The head of the list, or null if it is empty.
  const spw_output* replace(std::vector<Output> outputs);

 private:
  std::vector<Output> outputs_;
  std::vector<spw_output> views_;
};

}  // namespace spillway::api
