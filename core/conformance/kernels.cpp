#include "conformance/kernels_cases.hpp"

namespace spillway {

std::vector<KernelCase> kernel_cases() {
  using namespace conformance;
  KernelCases all;
  for (const KernelCases& part :
       {device_cases(), refusal_cases(), row_cases(), top_k_cases(), projection_cases(),
        routing_cases(), expert_cases(), attention_cases(), blend_cases(), delta_net_cases()}) {
    all.insert(all.end(), part.begin(), part.end());
  }
  return all;
}

}  // namespace spillway
