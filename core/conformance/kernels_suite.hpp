// The kernel suite, to which each operation's file adds its cases.
#pragma once

#include "conformance/kernels.hpp"
#include "conformance/kernels_rig.hpp"
#include "spillway/formats.hpp"

namespace spillway::conformance {

// A valid operation without addresses, for the refusal cases. All shapes grow with `tokens`.
using Sample = spw::Operation (*)(uint64_t tokens, uint64_t width);
using Samples = std::vector<Sample>;

struct KernelSuite {
  void add(std::string name, std::function<void(KernelSet&)> run) {
    cases.push_back({std::move(name), std::move(run)});
  }

  template <class Shape>
  void add_for_shapes(const std::string& name, void (*run)(KernelSet&, const Shape&),
                      const std::vector<Shape>& shapes) {
    add(name, [=](KernelSet& kernels) {
      for (const Shape& shape : shapes) run(kernels, shape);
    });
  }

  void add_for_each_format(const std::string& prefix, void (*run)(KernelSet&, int32_t type)) {
    spw::Formats::for_each([&]<class Block>(const Block&) {
      cases.push_back({fmt::format("{}{}", prefix, Block::name),
                       [run](KernelSet& kernels) { run(kernels, Block::type); },
                       !spw::LinearFormats::has(Block::type)});
    });
  }

  std::vector<KernelCase> cases;
  Samples samples;
};

// For an attribute that older kernel sets do not know.
inline void add_unless_zero(spw::Operation& operation, const char* name, double value) {
  if (value != 0) operation.attributes.push_back({name, value});
}

void add_device_cases(KernelSuite& suite);
void add_row_cases(KernelSuite& suite);
void add_top_k_cases(KernelSuite& suite);
void add_routing_cases(KernelSuite& suite);
void add_attention_cases(KernelSuite& suite);
void add_blend_cases(KernelSuite& suite);
void add_delta_net_cases(KernelSuite& suite);
// Last, when the others have added their samples.
void add_refusal_cases(KernelSuite& suite);

// What the first release lacked. The cases above use none of it, not even an attribute of 0.
void add_blend_factor_cases(KernelSuite& suite);
void add_grouped_routing_cases(KernelSuite& suite);
void add_stream_cases(KernelSuite& suite);
void add_convolution_cases(KernelSuite& suite);
void add_kda_cases(KernelSuite& suite);
void add_selection_cases(KernelSuite& suite);
void add_index_cases(KernelSuite& suite);
void add_latent_attention_cases(KernelSuite& suite);
void add_project_heads_cases(KernelSuite& suite);
void add_value_size_cases(KernelSuite& suite);
void add_query_growth_cases(KernelSuite& suite);
void add_head_selection_cases(KernelSuite& suite);
void add_block_index_cases(KernelSuite& suite);
void add_root_softplus_cases(KernelSuite& suite);
void add_routing_table_cases(KernelSuite& suite);
void add_compress_cases(KernelSuite& suite);
void add_entry_index_cases(KernelSuite& suite);
void add_compressed_attention_cases(KernelSuite& suite);
void add_newer_refusal_cases(KernelSuite& suite);

}  // namespace spillway::conformance
