// kernels-cuda on the GPUs of mock_cuda.cpp, which end the process at a call on the wrong one.
#include <dlfcn.h>
#include <gmock/gmock.h>

#include "several.hpp"

namespace spillway::test {
namespace {

TEST(MockCuda, EveryCallIsMadeOnItsOwnDevice) {
  const std::string plugin = built("lib/test-plugins/mock-cuda.so");
  if (!std::filesystem::exists(plugin)) GTEST_SKIP() << "this build found no CUDA Toolkit";
  void* const library = dlopen(plugin.c_str(), RTLD_NOW);
  ASSERT_NE(library, nullptr) << dlerror();
  const auto count = [&](const char* what, int device) {
    return reinterpret_cast<uint64_t (*)(int)>(dlsym(library, what))(device);
  };
  const TemporaryFolder folder;
  for (const std::string model : {"gemma3", "qwen35moe"}) {
    Engine engine(converted_pipeline(model, {{"kernels.device.plugin", plugin},
                                             {"kernels.device.share", "0.5"},
                                             {"tiers.host.weights", "20KiB"},
                                             {"tiers.device.weights", "20KiB"},
                                             {"tiers.device.experts", "30KiB"},
                                             {"policies.draft",
                                              fmt::format("{{model: {}, device: 1, nodes: 3}}",
                                                          converted_model_path(model).string())}}),
                  {.trace = folder / "trace.json"});
    EXPECT_EQ(engine.report().device, "Mock 0 and Mock 2");
    const std::array before{count("mock_launches", 0), count("mock_launches", 2)};
    generate(engine, random_prompt(300, 8));
    EXPECT_GT(count("mock_launches", 0), before[0]);
    EXPECT_GT(count("mock_launches", 2), before[1]);
    EXPECT_GT(bytes_computed(engine.devices()[1]), 0);
  }
  EXPECT_GT(count("mock_products", 2), 0);
  EXPECT_EQ(count("mock_launches", 1), 0);
  EXPECT_EQ(reinterpret_cast<size_t (*)()>(dlsym(library, "mock_pinned_ranges"))(), 0);
}

}  // namespace
}  // namespace spillway::test
