// The suite that every kernel set must pass: kernels.h and operations.h, held against a plain
// reference in double precision.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "plugin/kernel_set.hpp"

namespace spillway {

struct KernelCase {
  std::string name;  // an identifier that states a behaviour
  // Throws a Failure that gives the shape, the place, both values and the bound.
  std::function<void(KernelSet&)> run;
  // A kernel set may lack what this case needs. Then `run` throws its SPW_UNSUPPORTED.
  bool optional = false;
  // It needs operations, operands or attributes that the first release lacked. A kernel set from
  // elsewhere may refuse those in the same way, but ours may not.
  bool newer = false;
};

std::vector<KernelCase> kernel_cases();

}  // namespace spillway
