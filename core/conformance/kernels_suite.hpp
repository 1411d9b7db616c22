// The kernel suite, to which each operation's file adds its cases.
#pragma once

#include "conformance/kernels.hpp"
#include "conformance/kernels_rig.hpp"
#include "spillway/formats.hpp"

namespace spillway::conformance {

// Valid operations without addresses, for the refusal cases. All shapes grow with `tokens`.
using Samples = std::vector<spw::Operation (*)(uint64_t tokens, uint64_t width)>;

struct KernelSuite {
  void add(std::string name, std::function<void(KernelSet&)> run) {
    cases.push_back({std::move(name), std::move(run)});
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

void add_device_cases(KernelSuite& suite);
void add_row_cases(KernelSuite& suite);
void add_top_k_cases(KernelSuite& suite);
void add_routing_cases(KernelSuite& suite);
void add_blend_cases(KernelSuite& suite);
// Last, when the others have added their samples.
void add_refusal_cases(KernelSuite& suite);

}  // namespace spillway::conformance
