// What the models of one process share: the plugins, the kernel sets and the budgets.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string_view>

#include "base/timeline.hpp"
#include "plugin/kernel_set.hpp"
#include "plugin/plugin_loader.hpp"
#include "tiers/roads.hpp"

namespace spillway {

// Called often during slow work, such as "loading", and at its end with `done` equal to `total`.
// It may throw, to abandon the work.
using Progress = std::function<void(std::string_view what, uint64_t done, uint64_t total)>;

// Bytes per second of a drive that cannot be measured: an NVMe drive on PCIe 3.
inline constexpr double usual_drive_bandwidth = 3.5e9;

// A machine to plan for, in place of this one. Nothing can run on it.
struct ImaginedMachine {
  uint64_t vram = 0;
  std::optional<uint64_t> ram;
  Roads roads;
};

// When the roads are measured. Their widths are cached for all but `afresh`.
enum class Survey { if_needed, always, afresh };

struct RuntimeOptions {
  std::filesystem::path trace;  // for a timeline
  Progress progress = [](std::string_view, uint64_t, uint64_t) {};
  // Called between the tiles of a pass. It may throw, to abandon the pass.
  std::function<void()> checkpoint = [] {};
  Survey survey = Survey::if_needed;
  std::optional<ImaginedMachine> imagined;
  // No pass will run, so a model that is only on the hub need not be downloaded.
  bool headers_only = false;
};

class Runtime {
 public:
  Runtime(Pipeline pipeline, RuntimeOptions options);
  ~Runtime();

  const Pipeline& pipeline() const { return pipeline_; }
  const RuntimeOptions& options() const { return options_; }
  const PluginLoader& plugins() const { return plugins_; }
  Timeline* timeline() const { return plugins_.timeline(); }
  const PageSource& pages() const { return pages_; }

  // The kernel sets start at their first use, so that bad input is refused before a GPU wakes.
  KernelSet& device();
  KernelSet* host();  // null when the device computes everything
  // Of the RAM tier, in a pass of few tokens. Empty when the planner chooses it.
  std::optional<double> host_share();

  // The memory that is free now, within the user's caps.
  Budgets budgets();
  // The first call may measure them, for which it needs free memory.
  const Roads& roads();

 private:
  Pipeline pipeline_;
  RuntimeOptions options_;
  std::optional<Timeline> timeline_;
  PluginLoader plugins_;
  PageSource pages_;
  std::optional<KernelSet> device_;
  std::optional<KernelSet> host_;
  std::optional<Roads> roads_;
};

}  // namespace spillway
