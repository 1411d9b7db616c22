// route, experts and mix: which kernels they take, and the scratch that they need.
#pragma once

#include "fields.hpp"

namespace spw::cuda {

void launch_route(Launcher& launcher, const Fields& fields);
void launch_mix(Launcher& launcher, const Fields& fields);

uint64_t experts_scratch_bytes(const Fields& fields);
void launch_experts(Launcher& launcher, const Fields& fields, void* scratch);

}  // namespace spw::cuda
