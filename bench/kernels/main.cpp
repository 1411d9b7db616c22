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
    "Values with slashes are alternatives: a case's make rows, and the plugin's are compared in\n"
    "columns. For example:\n"
    "  bench-kernels kernels-cuda 8b,context=128 70b,tokens=4096\n"
    "  bench-kernels kernels-cuda,products=fixed/int8/timed 8b,tokens=4/64/4096";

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

// "a,b=1/2" stands for "a,b=1" and "a,b=2".
std::vector<std::string> alternatives_of(const std::string& text) {
  const size_t slash = text.find('/', text.find('='));
  if (slash == std::string::npos) return {text};
  const size_t start = text.rfind('=', slash) + 1;
  const size_t end = std::min(text.find(',', slash), text.size());
  std::vector<std::string> all = alternatives_of(text.substr(0, slash) + text.substr(end));
  std::ranges::copy(alternatives_of(text.substr(0, start) + text.substr(slash + 1)),
                    std::back_inserter(all));
  return all;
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

// A column of whole passes for each instance of the plugin.
void compare(std::span<const std::string> plugins, std::span<const std::string> cases,
             std::span<const PassShape> shapes) {
  const PluginLoader host;
  std::vector<std::string> lines{fmt::format("{:<40}", "pass ms")};
  for (const std::string& name : cases) lines.push_back(fmt::format("{:<40}", name));
  for (const std::string& plugin : plugins) {
    const Subject subject(plugin);
    KernelSet kernels(host.create(choose_plugin(subject.word, subject.options)));
    if (&plugin == plugins.data()) fmt::print("{}\n", kernels.describe().name);
    const std::string heading = plugin.substr(plugin.find(',') + 1);
    const size_t width = std::max<size_t>(heading.size() + 2, 12);
    lines[0] += fmt::format("{:>{}}", heading, width);
    WeightPools pools(kernels);
    for (size_t i = 0; i < shapes.size(); ++i) {
      const SyntheticPass pass(kernels, pools, shapes[i]);
      lines[i + 1] += fmt::format("{:>{}.3f}", time_pass(kernels, pass), width);
    }
  }
  for (const std::string& line : lines) fmt::print("{}\n", line);
}

void run_cases(const std::string& plugin, std::span<char*> words) {
  std::vector<std::string> cases;
  for (const char* word : words)
    std::ranges::copy(alternatives_of(word), std::back_inserter(cases));
  std::vector<PassShape> shapes(cases.size());
  std::ranges::transform(cases, shapes.begin(), parse_case);
  const std::vector<std::string> plugins = alternatives_of(plugin);
  if (plugins.size() > 1) return compare(plugins, cases, shapes);

  const Subject subject(plugin);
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
