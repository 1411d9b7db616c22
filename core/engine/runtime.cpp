#include "engine/runtime.hpp"

#include "base/machine.hpp"
#include "base/units.hpp"
#include "tiers/road_survey.hpp"

namespace spillway {

namespace {

// For the sampler, the text, the programs and the plugins' threads.
constexpr uint64_t working_ram = 32 * MiB;
// What a GPU's driver and libraries take.
constexpr uint64_t usual_runtime_vram = 640 * MiB;

std::string describe_choice(const PluginChoice& choice) {
  std::string text;
  for (const std::string& plugin : choice.plugins) text += plugin + " ";
  for (const auto& [name, setting] : choice.options) {
    for (const std::string& item : setting.items) text += fmt::format("{}={} ", name, item);
  }
  return text;
}

}  // namespace

Runtime::Runtime(Pipeline pipeline, RuntimeOptions options)
    : pipeline_(std::move(pipeline)),
      options_(std::move(options)),
      plugins_(pipeline_.plugin_paths,
               options_.trace.empty() ? nullptr : &timeline_.emplace(options_.trace)) {
  for (const PluginChoice* choice :
       {&pipeline_.device_kernels, &pipeline_.host_kernels, &pipeline_.host_memory,
        &pipeline_.storage, &pipeline_.streaming_storage, &pipeline_.prefetch, &pipeline_.skip,
        &pipeline_.draft}) {
    plugins_.validate(*choice);
  }
  plugins_.on_missing_device([this] { device(); });
  if (!pipeline_.host_memory.empty()) pages_ = PageSource(plugins_.create(pipeline_.host_memory));
}

Runtime::~Runtime() { plugins_.set_device(nullptr); }

KernelSet& Runtime::device() {
  if (!device_) plugins_.set_device(&device_.emplace(plugins_.create(pipeline_.device_kernels)));
  return *device_;
}

KernelSet* Runtime::host() {
  if (host_) return &*host_;
  // Without a GPU both would be the same cores, so only a share given by hand asks for it.
  const bool useful =
      pipeline_.host_share ? *pipeline_.host_share > 0 : options_.imagined || !device().is_host();
  if (useful && !pipeline_.host_kernels.empty()) {
    if (!host_.emplace(plugins_.create(pipeline_.host_kernels)).is_host()) {
      refuse("{}: {} does not compute in RAM, so it cannot fill this slot.",
             pipeline_.host_kernels.place, host_->plugin().name());
    }
  }
  return host_ ? &*host_ : nullptr;
}

std::optional<double> Runtime::host_share() { return host() != nullptr ? pipeline_.host_share : 0; }

Budgets Runtime::budgets() {
  const spw_device gpu = device().describe();
  Budgets budgets{.device_is_host = device().is_host(),
                  .device_weights = pipeline_.device_weights,
                  .device_ring = pipeline_.device_ring,
                  .host_weights = pipeline_.host_memory.empty() ? 0 : pipeline_.host_weights,
                  .host_ring = pipeline_.host_ring,
                  .device_experts = pipeline_.device_experts,
                  .host_experts = pipeline_.host_memory.empty() ? 0 : pipeline_.host_experts};
  if (const auto& imagined = options_.imagined) {
    budgets.device_is_host = false;
    budgets.device_bytes = less(imagined->vram, usual_runtime_vram);
    budgets.host_bytes = less(imagined->ram.value_or(available_ram()), 2 * GiB);
    return budgets;
  }
  // A share is left for the rest of the machine, so that nothing has to swap.
  const uint64_t available = available_ram();
  budgets.host_bytes = less(available, std::min(available / 8, 2 * GiB) + working_ram);
  if (pipeline_.ram) {
    budgets.host_bytes =
        std::min(budgets.host_bytes, less(*pipeline_.ram, anonymous_ram() + working_ram));
  }
  budgets.device_bytes =
      budgets.device_is_host ? budgets.host_bytes : less(gpu.free_bytes, gpu.margin_bytes);
  if (pipeline_.vram) {
    budgets.device_bytes =
        std::min(budgets.device_bytes, less(*pipeline_.vram, gpu.runtime_bytes + gpu.margin_bytes));
  }
  return budgets;
}

const Roads& Runtime::roads() {
  if (options_.imagined) return options_.imagined->roads;
  if (!roads_) {
    const Budgets room = budgets();
    const std::string settings =
        describe_choice(pipeline_.device_kernels) +
        (host() != nullptr ? describe_choice(pipeline_.host_kernels) : "") +
        describe_choice(pipeline_.host_memory);
    roads_ = survey_roads({device(), host(), pages_, room.device_bytes, room.host_bytes, settings},
                          options_.survey == Survey::afresh);
  }
  return *roads_;
}

}  // namespace spillway
