#include <algorithm>

#include "least_capability.hpp"

namespace spw::cuda {

// Only nvcc knows the list, in which 86 is written as 860.
int least_capability() { return std::min({__CUDA_ARCH_LIST__}) / 10; }

}  // namespace spw::cuda
