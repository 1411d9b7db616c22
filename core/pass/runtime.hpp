// What the models of one process share: the plugins, the kernel sets and the budgets.
#pragma once

#include "base/runtime_options.hpp"
#include "plan/survey.hpp"
#include "plugin/plugin_loader.hpp"

namespace spillway {

class Runtime {
 public:
  Runtime(Pipeline pipeline, RuntimeOptions options);
  ~Runtime() { plugins_.set_device(nullptr); }

  const Pipeline& pipeline() const { return pipeline_; }
  const RuntimeOptions& options() const { return options_; }
  const PluginLoader& plugins() const { return plugins_; }
  Timeline* timeline() const { return plugins_.timeline(); }
  const PageSource& pages() const { return pages_; }

  // The kernel sets start at their first use, so that bad input is refused before a GPU wakes.
  Device& device();
  KernelSet* cpu();  // null when the device computes everything
  // Of the RAM tier, in a pass of few tokens. Empty when the cost model chooses it.
  std::optional<double> cpu_share() { return cpu() != nullptr ? pipeline_.cpu_share : 0; }

  // The memory that is free now, within these caps.
  Budgets budgets(std::optional<uint64_t> vram, std::optional<uint64_t> ram);
  Budgets budgets() { return budgets(pipeline_.vram, pipeline_.ram); }
  // The first call may measure them, for which it needs free memory.
  const Bandwidths& bandwidths();
  // Passes that are clearly faster than a cached survey allows have it made again at the next
  // start.
  void check_survey(const PassTotals& totals);

 private:
  SurveyGround survey_ground();

  Pipeline pipeline_;
  RuntimeOptions options_;
  std::optional<Timeline> timeline_;
  PluginLoader plugins_;
  PageSource pages_;
  std::optional<Device> device_;
  std::optional<KernelSet> cpu_;
  std::optional<Bandwidths> bandwidths_;
  bool survey_forgotten_ = false;
};

}  // namespace spillway
