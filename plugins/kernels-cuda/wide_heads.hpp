// `project_heads` with a few large matrices, as DeepSeek V4 has behind attention. heads.cu would
// leave most processors idle, so each head is an ordinary projection.
#pragma once

#include "blas.hpp"
#include "fields.hpp"

namespace spw::cuda {

bool has_wide_heads(const Fields& fields);
uint64_t wide_heads_scratch_bytes(const Gpu& gpu, const Fields& fields);
void launch_wide_heads(Launcher& launcher, Blas& blas, const Fields& fields, char* scratch);

}  // namespace spw::cuda
