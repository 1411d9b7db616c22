#include "conformance/kernels.hpp"

#include "conformance/kernels_attention.hpp"
#include "conformance/kernels_delta_net.hpp"
#include "conformance/kernels_experts.hpp"
#include "conformance/kernels_projection.hpp"

namespace spillway {

std::vector<KernelCase> kernel_cases() {
  using namespace conformance;
  KernelSuite suite;
  for (const auto add_cases :
       {add_device_cases, add_row_cases, add_top_k_cases, add_projection_cases, add_routing_cases,
        add_expert_cases, add_attention_cases, add_blend_cases, add_delta_net_cases,
        add_refusal_cases}) {
    add_cases(suite);
  }
  return suite.cases;
}

}  // namespace spillway
