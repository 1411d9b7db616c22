// Times one layer's attention, DeltaNet or blend, in the shapes of published models.
#include <algorithm>
#include <cstdio>
#include <numeric>
#include <sstream>

#include "../program.hpp"
#include "base/error.hpp"
#include "base/units.hpp"
#include "conformance/kernels_rig.hpp"
#include "plugin/plugin_loader.hpp"

namespace spillway::bench {
namespace {

constexpr const char* usage =
    "Usage: bench-attention PLUGIN CASE...\n"
    "A case is LAYER,TOKENS,CONTEXT. For example: bench-attention kernels-cuda gpt-oss,1,8192\n"
    "The layers are:";

struct Layer {
  std::string_view name;
  std::string_view operation;
  uint64_t heads;
  uint64_t kv_heads;
  uint64_t head_size;
  uint64_t window = 0;
  bool sinks = false;
  bool gated = false;
};

constexpr Layer layers[] = {{"llama-8b", SPW_ATTENTION, 32, 8, 128},
                            {"gpt-oss", SPW_ATTENTION, 64, 8, 64, 0, true},
                            {"gpt-oss-window", SPW_ATTENTION, 64, 8, 64, 128, true},
                            {"gemma4", SPW_ATTENTION, 32, 4, 512},
                            {"gemma4-window", SPW_ATTENTION, 32, 16, 256, 1024},
                            {"gemma4-norm", SPW_BLEND, 1, 0, 5376},
                            {"qwen35", SPW_ATTENTION, 16, 2, 256, 0, false, true},
                            {"qwen35-delta32", SPW_DELTA_NET, 32, 16, 128},
                            {"qwen35-delta64", SPW_DELTA_NET, 64, 16, 128}};

// Layers of a run have caches and states of their own, so that a GPU's cache does not hold them.
constexpr uint64_t most_layers = 32;
constexpr uint64_t all_layers_bytes = 512 * MiB;

class LayerRun {
 public:
  LayerRun(KernelSet& kernels, const Layer& layer, uint64_t tokens, uint64_t context)
      : rig_(kernels), layer_(layer) {
    const bool attends = layer.operation == SPW_ATTENTION;
    if (layer.operation == SPW_BLEND) {
      run_ = rig_.prepare(std::vector(most_layers, blend(tokens)), conformance::fresh_replay_key());
      return;
    }
    spw::Operation operation = attends ? attention(tokens, context) : delta_net(tokens, 0);
    const int kept = attends ? int{SPW_ATTENTION_CACHE} : int{SPW_DELTA_STATES};
    spw_operand& own = operation.operands[kept];
    const uint64_t count =
        std::clamp<uint64_t>(all_layers_bytes / (own.rows * own.stride), 1, most_layers);
    own.data = rig_.allocate(count * own.rows * own.stride);
    // Slots and states are opaque, so the kernel set fills one row and the others are its copies.
    spw::Operation fill = attends ? attention(SPW_PAGE_SLOTS, 0) : delta_net(4, -1);
    fill.operands[kept] = own;
    rig_.run({fill});
    repeat(own.data, own.stride, count * own.rows);
    std::vector<spw::Operation> operations;
    for (uint64_t i = 0; i < count; ++i) {
      operations.push_back(operation);
      own.data = static_cast<std::byte*>(own.data) + own.rows * own.stride;
    }
    run_ = rig_.prepare(operations, conformance::fresh_replay_key());
  }

  // The median. The first two runs load and record.
  double layer_us(KernelSet& kernels) {
    std::vector<double> times;
    for (int turn = 0; turn < 7; ++turn) {
      const uint64_t start = now_ns();
      rig_.submit(run_);
      kernels.finish(SPW_QUEUE_COMPUTE);
      times.push_back(static_cast<double>(now_ns() - start) / 1e3);
    }
    std::sort(times.begin() + 2, times.end());
    return times[4] / static_cast<double>(run_.operations.size());
  }

 private:
  void repeat(void* start, uint64_t bytes, uint64_t count) {
    for (uint64_t done = 1; done < count; done *= 2) {
      rig_.copy(SPW_COPY_WITHIN_DEVICE, static_cast<std::byte*>(start) + done * bytes, start,
                std::min(done, count - done) * bytes);
    }
  }

  spw_operand matrix(uint64_t rows, uint64_t columns, float mean = 0) {
    const spw_operand operand = rig_.matrix(rows, columns);
    const uint64_t drawn = std::min<uint64_t>(rows, SPW_PAGE_SLOTS);
    rig_.write(operand.data, random_matrix(random_, drawn, columns, 0.3F, mean).values);
    repeat(operand.data, drawn * operand.stride, rows / drawn);
    if (rows % drawn == 0) return operand;
    rig_.copy(SPW_COPY_WITHIN_DEVICE,
              static_cast<std::byte*>(operand.data) + rows / drawn * drawn * operand.stride,
              operand.data, rows % drawn * operand.stride);
    return operand;
  }

  spw_operand integers(const std::vector<int32_t>& values, uint64_t columns = 1) {
    void* data = rig_.allocate(values.size() * sizeof(int32_t));
    rig_.write(data, values);
    return spw::integers(data, values.size() / columns, columns);
  }

  spw_operand counting(uint64_t first, uint64_t count) {
    std::vector<int32_t> values(count);
    std::iota(values.begin(), values.end(), static_cast<int32_t>(first));
    return integers(values);
  }

  spw::Operation attention(uint64_t tokens, uint64_t context) {
    const uint64_t size = layer_.head_size;
    const uint64_t pages = spw::divide_up(context + tokens, SPW_PAGE_SLOTS);
    const uint64_t stride =
        SPW_PAGE_SLOTS * spw_kv_slot_bytes(SPW_TYPE_KV_F16, layer_.kv_heads, size);
    return {SPW_ATTENTION,
            {rig_.matrix(tokens, layer_.heads * size),
             matrix(tokens, layer_.heads * size * (layer_.gated ? 2 : 1)),
             matrix(tokens, layer_.kv_heads * size),
             matrix(tokens, layer_.kv_heads * size),
             {nullptr, pages, SPW_PAGE_SLOTS, stride, SPW_TYPE_KV_F16},
             counting(context, tokens),
             integers({0, static_cast<int32_t>(tokens), static_cast<int32_t>(context), 0, INT32_MAX,
                       0, 0, 0},
                      8),
             counting(0, pages),
             matrix(1, size / 2),
             spw::absent,
             spw::absent,
             layer_.sinks ? matrix(1, layer_.heads) : spw::absent},
            {{"head_size", static_cast<double>(size)},
             {"scale", 0.1},
             {"window", static_cast<double>(layer_.window)},
             {"gated", layer_.gated ? 1.0 : 0.0},
             {"slot_bound", static_cast<double>(spw::round_up(context + tokens, 256))}}};
  }

  spw::Operation delta_net(uint64_t tokens, int32_t source) {
    const uint64_t size = layer_.head_size;
    const uint64_t heads = layer_.heads;
    const uint64_t channels = (2 * layer_.kv_heads + heads) * size;
    const auto count = static_cast<int32_t>(tokens);
    return {SPW_DELTA_NET,
            {rig_.matrix(tokens, heads * size), matrix(tokens, channels),
             matrix(tokens, heads * size), matrix(tokens, heads), matrix(tokens, heads),
             spw::floats(nullptr, 1, spw_delta_state_floats(channels, 4, heads, size, size)),
             integers({0, count, source, 0, 0, count, -1, 0}, 8), matrix(channels, 4),
             matrix(1, heads, -1), matrix(1, heads), matrix(1, size)},
            {{"key_size", static_cast<double>(size)},
             {"value_size", static_cast<double>(size)},
             {"epsilon", 1e-6}}};
  }

  spw::Operation blend(uint64_t tokens) {
    const uint64_t width = layer_.head_size;
    const spw_operand residual = matrix(tokens, width);
    return {SPW_BLEND,
            {residual, matrix(tokens, width), matrix(1, width), spw::absent, residual},
            {{"group", static_cast<double>(width)}, {"scale", 1}}};
  }

  conformance::Rig rig_;
  Layer layer_;
  conformance::Random random_{1};
  conformance::Rig::Run run_;
};

std::string usage_with_layers() {
  std::string text = usage;
  for (const Layer& layer : layers) text += fmt::format(" {}", layer.name);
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
  const auto* layer = std::ranges::find(layers, name, &Layer::name);
  if (fields.fail() || !fields.eof() || layer == std::end(layers) || tokens == 0 || tokens > 4096 ||
      context > 1 << 17) {
    refuse("\"{}\" is not a case with up to 4,096 tokens and a context of up to 131,072.\n{}", text,
           usage_with_layers());
  }
  fmt::print("{:<32}{:>10.1f} us\n", text,
             LayerRun(kernels, *layer, tokens, context).layer_us(kernels));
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
