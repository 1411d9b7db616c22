#pragma once

namespace spw::cuda {

// Of the GPUs that this build has code for, as in 86.
int least_capability();

}  // namespace spw::cuda
