// kernels-cuda on the GPUs of mock_cuda.cpp, which end the process at a call on the wrong one.
#include <dlfcn.h>
#include <gmock/gmock.h>

#include "several.hpp"

namespace spillway::test {
namespace {

class MockCuda : public testing::Test {
 protected:
  void SetUp() override {
    if (!std::filesystem::exists(plugin)) GTEST_SKIP() << "this build found no CUDA Toolkit";
  }
  std::string plugin = built("lib/test-plugins/mock-cuda.so");
};

// Copies of the example kernels-census can give no other kind to the kernel set that they wrap.
TEST_F(MockCuda, OptionsAreWholeNumbersAndTexts) {
  const PluginLibrary library(plugin);
  for (const spw_option& option :
       std::span(library.entry().options, library.entry().option_count)) {
    EXPECT_THAT(option.type, testing::AnyOf(SPW_OPTION_INTEGER, SPW_OPTION_TEXT)) << option.name;
  }
}

TEST_F(MockCuda, OnlyTheGpuWithADisplayKeepsAMargin) {
  const PluginLoader plugins;
  const auto held_back = [&](const std::string& gpu) {
    const spw_device device =
        KernelSet(plugins.create(choose_plugin(plugin, {{"gpu", gpu}}))).describe();
    return device.total_bytes - device.free_bytes;
  };
  EXPECT_EQ(held_back("0"), 0);
  EXPECT_EQ(held_back("2"), 512 * MiB);
}

TEST_F(MockCuda, EveryCallIsMadeOnItsOwnDevice) {
  void* const library = dlopen(plugin.c_str(), RTLD_NOW);
  ASSERT_NE(library, nullptr) << dlerror();
  const auto count = [&](const char* what, int device) {
    return reinterpret_cast<uint64_t (*)(int)>(dlsym(library, what))(device);
  };
  const TemporaryFolder folder;
  for (const std::string model : {"gemma3", "qwen35moe"}) {
    Engine engine(converted_pipeline(model, {{"kernels.device.plugin", plugin},
                                             {"kernels.device.share", "0.5"},
                                             {"tiers.vram", "192MiB"},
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
