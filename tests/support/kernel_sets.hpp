// The kernel sets that tests run on: "cpu", "cuda", and "lazy", which is the CPU posing as a GPU.
#pragma once

#include "support/files.hpp"

namespace spillway::test {

inline std::string kernel_plugin(const std::string& kernels) {
  return kernels == "lazy" ? built("lib/test-plugins/lazy-gpu.so").string() : "kernels-" + kernels;
}

#define ON_EACH_KERNEL_SET(Suite)                                           \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::Values("cpu", "lazy", "cuda"), \
                           [](const auto& each) { return each.param; })

}  // namespace spillway::test
