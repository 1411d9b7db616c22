#include "conformance/kernels.hpp"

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
  const size_t released = suite.cases.size();
  for (const auto add_cases : {add_limited_glu_cases,   add_limited_expert_cases,
                               add_blend_factor_cases,  add_grouped_routing_cases,
                               add_stream_cases,        add_convolution_cases,
                               add_kda_cases,           add_selection_cases,
                               add_index_cases,         add_latent_attention_cases,
                               add_project_heads_cases, add_value_size_cases,
                               add_query_growth_cases,  add_head_selection_cases,
                               add_block_index_cases,   add_root_softplus_cases,
                               add_routing_table_cases, add_compress_cases,
                               add_entry_index_cases,   add_compressed_attention_cases,
                               add_newer_refusal_cases}) {
    add_cases(suite);
  }
  for (KernelCase& newer : std::span(suite.cases).subspan(released)) newer.newer = true;
  return suite.cases;
}

}  // namespace spillway
