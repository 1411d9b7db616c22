#include "pass/runtime.hpp"

#include "base/machine.hpp"
#include "base/units.hpp"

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
       {&pipeline_.device_kernels, &pipeline_.cpu_kernels, &pipeline_.ram_memory,
        &pipeline_.storage, &pipeline_.streaming_storage, &pipeline_.prefetch, &pipeline_.skip,
        &pipeline_.draft}) {
    plugins_.validate(*choice);
  }
  plugins_.on_missing_device([this] { device(); });
  if (!pipeline_.ram_memory.empty()) pages_ = PageSource(plugins_.create(pipeline_.ram_memory));
}

Device& Runtime::device() {
  if (!device_)
    plugins_.set_device(
        &device_.emplace(plugins_.create(pipeline_.device_kernels), timeline()).kernels);
  return *device_;
}

KernelSet* Runtime::cpu() {
  if (cpu_) return &*cpu_;
  // Without a GPU both would be the same cores, so only a share given by hand asks for it.
  const bool useful = pipeline_.cpu_share ? *pipeline_.cpu_share > 0
                                          : options_.imagined || !device().kernels.is_cpu();
  if (useful && !pipeline_.cpu_kernels.empty()) {
    if (!cpu_.emplace(plugins_.create(pipeline_.cpu_kernels)).is_cpu()) {
      refuse("{}: {} does not compute in RAM, so it cannot play this role.",
             pipeline_.cpu_kernels.place, cpu_->plugin().name());
    }
  }
  return cpu_ ? &*cpu_ : nullptr;
}

Budgets Runtime::budgets(std::optional<uint64_t> vram, std::optional<uint64_t> ram) {
  const spw_device gpu = device().kernels.describe();
  Budgets budgets{.device_is_cpu = device().kernels.is_cpu(),
                  .device_weights = pipeline_.device_weights,
                  .device_ring = pipeline_.device_ring,
                  .ram_weights = pipeline_.ram_memory.empty() ? 0 : pipeline_.ram_weights,
                  .ram_ring = pipeline_.ram_ring,
                  .device_experts = pipeline_.device_experts,
                  .ram_experts = pipeline_.ram_memory.empty() ? 0 : pipeline_.ram_experts};
  if (const auto& imagined = options_.imagined) {
    budgets.device_is_cpu = false;
    budgets.device_bytes = less(imagined->vram, usual_runtime_vram);
    budgets.ram_bytes = less(imagined->ram.value_or(available_ram()), 2 * GiB);
    return budgets;
  }
  // A share is left for the rest of the machine, so that nothing has to swap.
  const uint64_t available = available_ram();
  budgets.ram_bytes = less(available, std::min(available / 8, 2 * GiB) + working_ram);
  if (ram) {
    budgets.ram_bytes = std::min(budgets.ram_bytes, less(*ram, anonymous_ram() + working_ram));
  }
  budgets.device_bytes =
      budgets.device_is_cpu ? budgets.ram_bytes : less(gpu.free_bytes, gpu.margin_bytes);
  if (vram) {
    budgets.device_bytes =
        std::min(budgets.device_bytes, less(*vram, gpu.runtime_bytes + gpu.margin_bytes));
  }
  return budgets;
}

SurveyGround Runtime::survey_ground() {
  const Budgets room = budgets();
  const std::string settings = describe_choice(pipeline_.device_kernels) +
                               (cpu() != nullptr ? describe_choice(pipeline_.cpu_kernels) : "") +
                               describe_choice(pipeline_.ram_memory);
  return {device(), cpu(), pages_, settings, room.device_bytes, room.ram_bytes};
}

const Bandwidths& Runtime::bandwidths() {
  if (options_.imagined) return options_.imagined->bandwidths;
  if (!bandwidths_) {
    bandwidths_ = survey_bandwidths(survey_ground(), options_.survey == Survey::afresh);
  }
  return *bandwidths_;
}

void Runtime::check_survey(const PassTotals& totals) {
  const auto beats = [&](Road road, double bandwidth, double seconds) {
    return bandwidth > 0 && static_cast<double>(totals.traffic[road]) > 1.3 * bandwidth * seconds;
  };
  if (bandwidths_ && !survey_forgotten_ && totals.steady_passes > 1 &&
      (beats(Road::link, bandwidths_->link, totals.seconds) ||
       beats(Road::cpu, bandwidths_->cpu, totals.cpu_seconds))) {
    forget_survey(survey_ground());
    survey_forgotten_ = true;
  }
}

}  // namespace spillway
