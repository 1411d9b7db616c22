// Times a kernel set on passes through a model's shapes, with every weight resident.
#include <algorithm>
#include <cstdio>
#include <numeric>
#include <sstream>

#include "../program.hpp"
#include "base/error.hpp"
#include "base/units.hpp"
#include "plugin/pages.hpp"
#include "plugin/plugin_loader.hpp"
#include "spillway/formats.hpp"
#include "synthetic_pass.hpp"

namespace spillway::bench {
namespace {

constexpr const char* usage =
    "Usage: bench-kernels PLUGIN[,OPTION=VALUE...] CASE...\n"
    "A case is 1b, 8b, 70b, or with experts 30b or 120b, and then any of ,tokens=N ,context=N\n"
    ",sequences=N ,weights=FORMAT ,cache=q8 and ,calls=N (in which a layer's experts arrive).\n"
    "For example: bench-kernels kernels-cuda 8b,context=128 70b,tokens=4096";

constexpr ModelShape models[] = {
    {"1b", 16, 2048, 8192, 32, 64},
    {"8b", 32, 4096, 14336, 32, 128},
    {"70b", 80, 8192, 28672, 64, 128},
    {"30b", 48, 2048, 768, 32, 128, 4, 128, 8, SPW_TYPE_Q8_0, SPW_TYPE_Q8_0},
    {"120b", 36, 2880, 2880, 64, 64, 8, 128, 4, SPW_TYPE_Q8_0, SPW_TYPE_MXFP4, true}};

bool apply_field(PassShape& shape, const std::string& field) {
  bool known = field == "cache=q8";
  if (known) shape.cache_type = SPW_TYPE_KV_Q8;
  spw::Formats::for_each([&]<class Block>(const Block&) {
    if (field != "weights=" + std::string(Block::name)) return;
    shape.model.weight_type = shape.model.expert_type = Block::type;
    known = true;
  });
  const auto number = [&](std::string_view name, uint64_t& value) {
    if (!field.starts_with(name)) return false;
    std::istringstream text(field.substr(name.size()));
    return text >> value && text.eof() && value <= 1 << 20;
  };
  return known || number("tokens=", shape.tokens) || number("context=", shape.context) ||
         number("sequences=", shape.sequences) || number("calls=", shape.calls);
}

PassShape parse_case(const std::string& text) {
  std::istringstream fields(text);
  std::string field;
  std::getline(fields, field, ',');
  const auto* model = std::ranges::find(models, field, &ModelShape::name);
  if (model == std::end(models)) refuse("There is no model \"{}\".\n{}", field, usage);
  PassShape shape{*model};
  while (std::getline(fields, field, ',')) {
    if (!apply_field(shape, field) || shape.tokens * shape.sequences * shape.calls == 0) {
      refuse("\"{}\" is not valid in a case.\n{}", field, usage);
    }
  }
  return shape;
}

template <class Work>
double milliseconds_of(Work work) {
  const uint64_t start = now_ns();
  work();
  return static_cast<double>(now_ns() - start) / 1e6;
}

// The median, for the operations of this name or for all. The first two runs load and record.
double time_pass(KernelSet& kernels, const SyntheticPass& pass, std::string_view name = "") {
  std::vector<spw_operation> run;
  for (const spw::Operation& operation : pass.operations()) {
    if (name.empty() || name == operation.name) run.push_back(operation.view());
  }
  if (run.empty()) return 0;
  const uint64_t key = now_ns();
  std::vector<double> times;
  while (times.size() < 3 || std::reduce(times.begin() + 2, times.end()) < 30) {
    times.push_back(milliseconds_of([&] {
      kernels.run(run, pass.scratch(), key);
      kernels.finish(SPW_QUEUE_COMPUTE);
    }));
  }
  std::sort(times.begin() + 2, times.end());
  return times[1 + times.size() / 2];
}

// Streams tiles as the scheduler does, and meanwhile sends a row there and back in the other queue.
void time_link(KernelSet& kernels) {
  constexpr uint64_t tile_bytes = 32 * MiB;
  constexpr uint64_t tiles = 128;
  constexpr uint64_t row_bytes = 32 * KiB;
  Region region(kernels, tile_bytes + row_bytes);
  region.resize(tile_bytes + row_bytes);
  Pages pages(tile_bytes + row_bytes);
  std::fill_n(pages.data(), pages.size(), std::byte{1});
  if (const auto obstacle = pages.pin(kernels)) fail("{}", *obstacle);
  Event event(kernels);
  const auto round_trip = [&] {
    std::byte* near = pages.data() + tile_bytes;
    std::byte* far = region.data() + tile_bytes;
    kernels.copy(SPW_QUEUE_COMPUTE, make_copy(SPW_COPY_TO_DEVICE, far, near, row_bytes));
    kernels.copy(SPW_QUEUE_COMPUTE, make_copy(SPW_COPY_TO_HOST, near, far, row_bytes));
    event.record(SPW_QUEUE_COMPUTE);
    event.wait();
  };
  round_trip();
  const double idle = milliseconds_of(round_trip);
  double busy = 0;
  const double whole = milliseconds_of([&] {
    for (uint64_t tile = 0; tile < tiles; ++tile) {
      kernels.copy(SPW_QUEUE_COPY,
                   make_copy(SPW_COPY_TO_DEVICE, region.data(), pages.data(), tile_bytes));
      event.record(SPW_QUEUE_COPY);
    }
    busy = milliseconds_of(round_trip);
    kernels.finish(SPW_QUEUE_COPY);
  });
  fmt::print(
      "The link carries {:.1f} GB/s. A round trip takes {:.0f} us beside that, {:.0f} alone.\n",
      tiles * tile_bytes / whole / 1e6, busy * 1e3, idle * 1e3);
}

void run_cases(const std::string& plugin, std::span<char*> cases) {
  const Subject subject(plugin);
  std::vector<PassShape> shapes(cases.size());
  std::ranges::transform(cases, shapes.begin(), parse_case);
  const PluginLoader host;
  std::optional<KernelSet> kernels;
  const double start = milliseconds_of(
      [&] { kernels.emplace(host.create(choose_plugin(subject.word, subject.options))); });
  const spw_device device = kernels->describe();
  fmt::print("{}: started in {:.0f} ms, with {} of {} free\n", device.name, start,
             binary_size(device.free_bytes), binary_size(device.total_bytes));
  if (!kernels->is_cpu()) time_link(*kernels);
  fmt::print("{:<40}{:>10}{:>10}{:>14}{:>12}{:>10}{:>12}\n", "case", "pass ms", "tok/s",
             "attention ms", "experts ms", "route ms", "scratch");
  {
    WeightPools pools(*kernels);
    for (size_t i = 0; i < cases.size(); ++i) {
      const SyntheticPass pass(*kernels, pools, shapes[i]);
      const double whole = time_pass(*kernels, pass);
      fmt::print("{:<40}{:>10.3f}{:>10.0f}{:>14.3f}{:>12.3f}{:>10.3f}{:>12}\n", cases[i], whole,
                 static_cast<double>(shapes[i].tokens * shapes[i].sequences) * 1e3 / whole,
                 time_pass(*kernels, pass, SPW_ATTENTION), time_pass(*kernels, pass, SPW_EXPERTS),
                 time_pass(*kernels, pass, SPW_ROUTE), binary_size(pass.scratch().size()));
      std::fflush(stdout);
    }
  }
  const uint64_t left = std::min(kernels->describe().free_bytes, device.free_bytes);
  fmt::print("The kernel set has taken {} of its margin of {}.\n",
             binary_size(device.free_bytes - left), binary_size(device.margin_bytes));
}

}  // namespace
}  // namespace spillway::bench

int main(int count, char** words) {
  using namespace spillway::bench;
  return run_program({words, words + count}, usage, run_cases);
}
