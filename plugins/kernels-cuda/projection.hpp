// Which kernel a projection takes, and the forms of activations and the scratch that it needs.
#pragma once

#include <span>

#include "blas.hpp"

namespace spw::cuda {

uint64_t packed_bytes(const Gpu& gpu, uint64_t tokens, uint64_t columns, uint64_t weight_types);
// The packed operand of an operation with the attribute `weight_types`.
Packed packed_operand(const Gpu& gpu, const spw_operation& operation, size_t index);

uint64_t projection_scratch_bytes(const Gpu& gpu, const spw_operation& project);
// Launches the first of `operations`, a projection, with those behind it that can share the launch.
// Returns how many that makes.
size_t launch_projections(Launcher& launcher, Blas& blas, std::span<const spw_operation> operations,
                          char* scratch);

}  // namespace spw::cuda
