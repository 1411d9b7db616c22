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
  // The main device, and the secondary ones that have been started.
  Devices devices();
  // What the user calls it: the number of its GPU, or else its place among the devices.
  uint32_t device_number(size_t index) const { return started_[index].number; }
  const std::string& device_name(size_t index) const { return started_[index].name; }
  // Whether the user has said how many devices to use. All of those are then kept.
  bool devices_are_given() const { return given_devices_.has_value(); }
  // These two come before any executor takes several devices. Those of an imagined machine count,
  // but are not among `devices`.
  // Where the main device is `enough`, none starts unless the user has asked for it.
  void start_secondaries(const std::function<bool()>& enough);
  void leave_out(size_t index, const std::string& reason);
  // A sentence for each GPU that is not used.
  const std::vector<std::string>& left_out() const { return left_out_; }
  KernelSet* cpu();  // null when the device computes everything
  // Of the RAM tier, in a pass of few tokens. Empty when the cost model chooses it.
  std::optional<double> cpu_share() { return cpu() != nullptr ? pipeline_.cpu_share : 0; }

  // The memory that is free now, within these caps. That on VRAM is the main device's.
  Budgets budgets(std::optional<uint64_t> vram, std::optional<uint64_t> ram);
  Budgets budgets() { return budgets(pipeline_.vram_of(0), pipeline_.ram); }
  // The first call may measure them, for which it needs free memory. A secondary device that fails
  // then is left out.
  const Bandwidths& bandwidths();
  // Passes that are clearly faster than a cached survey allows have it made again at the next
  // start.
  void check_survey(const PassTotals& totals);

 private:
  struct Started {
    size_t place = 0;  // among all that were found, as in the pipeline's lists
    uint32_t number = 0;
    std::string name;
    std::unique_ptr<Device> device;  // null for an imagined one
  };

  void start(size_t place, std::optional<uint32_t> gpu);
  void note_left_out(uint32_t number, const std::string& reason, int32_t level);
  uint64_t device_budget(size_t index, std::optional<uint64_t> cap, uint64_t ram_bytes);
  SurveyGround survey_ground(size_t index = 0);
  SurveyGround ground_of_all();
  Bandwidths survey();

  Pipeline pipeline_;
  RuntimeOptions options_;
  std::optional<Timeline> timeline_;
  PluginLoader plugins_;
  PageSource pages_;
  std::optional<size_t> given_devices_;
  std::vector<Started> started_;
  std::vector<Device*> devices_;
  std::vector<std::string> left_out_;
  std::optional<KernelSet> cpu_;
  std::optional<Bandwidths> bandwidths_;
  bool survey_forgotten_ = false;
};

}  // namespace spillway
