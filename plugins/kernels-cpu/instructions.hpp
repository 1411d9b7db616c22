#pragma once

#include <string>

#include "math.hpp"

namespace cpu {

// The arithmetic for a value of the option `instructions`. Throws if this processor lacks them.
const Math& choose_math(const std::string& instructions);

}  // namespace cpu
