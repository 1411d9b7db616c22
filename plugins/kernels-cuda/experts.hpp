// route, experts and mix: which kernels they take, and the scratch that they need.
#pragma once

#include "device/expert_jobs.hpp"
#include "fields.hpp"

namespace spw::cuda {

RouteJob route_job(const Fields& fields);
MixJob mix_job(const Fields& fields);

uint64_t experts_scratch_bytes(const Gpu& gpu, const Fields& fields);
void launch_experts(Launcher& launcher, const Fields& fields, void* scratch);

}  // namespace spw::cuda
