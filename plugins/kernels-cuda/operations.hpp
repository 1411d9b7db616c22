// Turns the operations of operations.h into launches.
#pragma once

#include "blas.hpp"

namespace spw::cuda {

// Throws the reason why an operation cannot be carried out.
void check_supported(const spw_operation& operation);
uint64_t scratch_bytes(const Gpu& gpu, const spw_operation& operation);
void launch_run(Launcher launcher, Blas& blas, const spw_run& run);

}  // namespace spw::cuda
