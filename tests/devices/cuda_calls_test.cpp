// kernels-cuda on the GPUs of mock_cuda.cpp, which end the process at a call on the wrong one, and
// at a launch that a card would refuse.
#include <dlfcn.h>
#include <gmock/gmock.h>

#include <fstream>

#include "model/gguf_format.hpp"
#include "model/synth/blueprint.hpp"
#include "model/synth/random_weights.hpp"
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

// A published shape with a few layers. Its weights are a hole in the file, but for the tables that
// loading checks.
void write_hollow_model(const std::string& shape, const std::filesystem::path& path) {
  Blueprint blueprint = draw_blueprint({.shape = shape, .layers = 4});
  std::ofstream file(path, std::ios::binary);
  file << write_gguf_header(blueprint.metadata, blueprint.tensors);
  for (const Tensor& tensor : blueprint.tensors) {
    const auto write = [&](const auto& values) {
      file.seekp(static_cast<std::streamoff>(tensor.offset));
      file.write(reinterpret_cast<const char*>(values.data()),
                 static_cast<std::streamsize>(tensor.bytes()));
    };
    if (tensor.name == "rope_freqs.weight") write(blueprint.rotary_divisors);
    if (!tensor.name.ends_with(choice_table_name)) continue;
    std::vector<int32_t> choices(tensor.rows * tensor.columns);
    fill_random_choices(blueprint.experts, tensor.columns, 1, choices);
    write(choices);
  }
  file.close();
  const Tensor& last = blueprint.tensors.back();
  std::filesystem::resize_file(path, last.offset + last.bytes());
}

void run_passes_of_every_size(Engine& engine) {
  const std::vector<Token> tokens(engine.report().pass_tokens, 5);
  Sequence sequence(engine.executor().cache());
  const auto feed = [&](size_t count, size_t outputs) {
    engine.executor().run({.feeds = {{&sequence, std::span(tokens).first(count), outputs}}});
  };
  for (const size_t filled : {size_t{0}, engine.context() - 2 * tokens.size()}) {
    while (sequence.slots() < filled) feed(tokens.size(), 1);
    for (const size_t count : {1, 2, 4, 5, 9, 17, 33, 64, 129, 513})
      feed(count, std::min<size_t>(count, 16));
  }
}

TEST_F(MockCuda, TheLargeModelsLaunchWithinTheLimitsOfEachGeneration) {
  void* const library = dlopen(plugin.c_str(), RTLD_NOW);
  ASSERT_NE(library, nullptr) << dlerror();
  const auto set_cards = reinterpret_cast<void (*)(int, size_t)>(dlsym(library, "mock_cards"));
  const auto launches = reinterpret_cast<uint64_t (*)(int)>(dlsym(library, "mock_launches"));
  for (const std::string shape :
       {"llama-3.1-70b", "qwen3.8-flash-next", "glm-5.3-flash", "deepseek-v4-flash"}) {
    // Not in /tmp, where a hole that is mapped may take RAM.
    const TemporaryFolder folder(built("tests"));
    write_hollow_model(shape, folder / shape);
    for (const auto& [capability, products] :
         {std::pair{75, "fixed"}, {86, "fixed"}, {86, "int8"}, {75, "timed"}}) {
      SCOPED_TRACE(fmt::format("{} on sm_{} with {}", shape, capability, products));
      set_cards(capability, 80 * GiB);
      Pipeline pipeline = converted_pipeline(shape, {{"kernels.device.plugin", plugin},
                                                     {"kernels.device.options.gpu", "0"},
                                                     {"kernels.device.options.products", products},
                                                     {"tiers.storage.plugin", "storage-mmap"},
                                                     {"context", "131072"}});
      pipeline.model = folder / shape;
      Engine engine(pipeline);
      const uint64_t before = launches(0);
      run_passes_of_every_size(engine);
      EXPECT_GT(launches(0), before + 1000);
    }
  }
}

}  // namespace
}  // namespace spillway::test
