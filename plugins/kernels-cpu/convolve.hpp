// `convolve`. A model has few, so all instruction sets share it.
#pragma once

#include "pool.hpp"

namespace cpu {

void run_convolution(Pool& pool, const spw_operation& operation);

}  // namespace cpu
