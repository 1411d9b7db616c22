// Times one layer's attention or a neighbouring operation, in the shapes of published models.
#include <algorithm>
#include <cstdio>
#include <sstream>

#include "../program.hpp"
#include "base/error.hpp"
#include "base/units.hpp"
#include "layers.hpp"
#include "plugin/plugin_loader.hpp"

namespace spillway::bench {
namespace {

constexpr const char* usage =
    "Usage: bench-attention PLUGIN CASE...\n"
    "A case is LAYER,TOKENS,CONTEXT. For example: bench-attention kernels-cuda gpt-oss,1,8192\n"
    "The layers are:";

// The median. The first two runs load and record.
double layer_us(KernelSet& kernels, const Layer& layer, uint64_t tokens, uint64_t context) {
  conformance::Rig rig(kernels, 16 * GiB);
  const conformance::Rig::Run run =
      rig.prepare(repeated_layer(rig, layer, tokens, context), conformance::fresh_replay_key());
  std::vector<double> times;
  for (int turn = 0; turn < 7; ++turn) {
    const uint64_t start = now_ns();
    rig.submit(run);
    kernels.finish(SPW_QUEUE_COMPUTE);
    times.push_back(static_cast<double>(now_ns() - start) / 1e3);
  }
  std::sort(times.begin() + 2, times.end());
  return times[4] / static_cast<double>(run.operations.size());
}

std::string usage_with_layers() {
  std::string text = usage;
  for (const Layer& layer : layers()) text += fmt::format(" {}", layer.name);
  return text;
}

void time_layer(KernelSet& kernels, const std::string& text) {
  std::string spaced = text;
  std::ranges::replace(spaced, ',', ' ');
  std::istringstream fields(spaced);
  std::string name;
  uint64_t tokens = 0;
  uint64_t context = 0;
  fields >> name >> tokens >> context;
  const auto layer = std::ranges::find(layers(), name, &Layer::name);
  if (fields.fail() || !fields.eof() || layer == layers().end() || tokens == 0 || tokens > 4096 ||
      context > 1 << 17) {
    refuse("\"{}\" is not a case with up to 4,096 tokens and a context of up to 131,072.\n{}", text,
           usage_with_layers());
  }
  fmt::print("{:<32}{:>10.1f} us\n", text, layer_us(kernels, *layer, tokens, context));
  std::fflush(stdout);
}

void time_layers(const std::string& plugin, std::span<char*> cases) {
  const PluginLoader host;
  KernelSet kernels(host.create(choose_plugin(plugin)));
  for (const char* text : cases) time_layer(kernels, text);
}

}  // namespace
}  // namespace spillway::bench

int main(int count, char** words) {
  using namespace spillway::bench;
  return run_program({words, words + count}, usage_with_layers(), time_layers);
}
