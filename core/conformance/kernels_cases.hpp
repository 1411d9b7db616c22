// The parts of the kernel suite.
#pragma once

#include "conformance/kernels.hpp"
#include "conformance/kernels_rig.hpp"

namespace spillway::conformance {

using KernelCases = std::vector<KernelCase>;

KernelCases device_cases();
KernelCases refusal_cases();
KernelCases row_cases();
KernelCases top_k_cases();
KernelCases projection_cases();
KernelCases routing_cases();
KernelCases expert_cases();
KernelCases attention_cases();
KernelCases blend_cases();
KernelCases delta_net_cases();

}  // namespace spillway::conformance
