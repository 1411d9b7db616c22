#include "pass/runtime.hpp"

#include <algorithm>

#include "base/log.hpp"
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
  given_devices_ = pipeline_.device_count;
  const size_t listed = plugins_.listed_instances(pipeline_.device_kernels);
  if (!given_devices_ && listed > 1) given_devices_ = listed;
  if (given_devices_ > most_devices) {
    refuse("{} devices are listed, and at most {} can be used.", listed, most_devices);
  }
  for (size_t place = 0; place < given_devices_.value_or(1); ++place) {
    plugins_.validate(instance_of(pipeline_.device_kernels, place));
  }
  for (const PluginChoice* choice :
       {&pipeline_.cpu_kernels, &pipeline_.ram_memory, &pipeline_.storage,
        &pipeline_.streaming_storage, &pipeline_.prefetch, &pipeline_.skip, &pipeline_.draft}) {
    plugins_.validate(*choice);
  }
  plugins_.on_missing_device([this] { device(); });
  if (!pipeline_.ram_memory.empty()) pages_ = PageSource(plugins_.create(pipeline_.ram_memory));
}

void Runtime::start(size_t place, std::optional<uint32_t> gpu) {
  PluginChoice choice = instance_of(pipeline_.device_kernels, place);
  if (gpu) choice.options["gpu"] = {{std::to_string(*gpu)}, "gpu", {}};
  const std::string suffix = place > 0 ? fmt::format(" {}", place) : "";
  auto device = std::make_unique<Device>(plugins_.create(choice, suffix), timeline(), suffix);
  const spw_device described = device->kernels.describe();
  const uint32_t number = device->kernels.is_cpu() || options_.imagined ? place : described.gpu;
  devices_.push_back(device.get());
  started_.push_back({place, number,
                      options_.imagined ? options_.imagined->cards[place].name : described.name,
                      std::move(device)});
}

Device& Runtime::device() {
  if (started_.empty()) {
    start(0, std::nullopt);
    plugins_.set_device(&devices_[0]->kernels);
  }
  return *devices_[0];
}

Devices Runtime::devices() {
  device();
  return devices_;
}

void Runtime::start_secondaries(const std::function<bool()>& enough) {
  const uint64_t others = device().kernels.describe().other_gpus;
  std::vector<uint32_t> gpus;
  for (uint32_t gpu = 0; gpu < 64; ++gpu) {
    if ((others >> gpu & 1) != 0) gpus.push_back(gpu);
  }
  const size_t count = options_.imagined
                           ? options_.imagined->cards.size()
                           : given_devices_.value_or(std::min(1 + gpus.size(), most_devices));
  if (pipeline_.vram.size() > count) {
    refuse("--vram or tiers.vram lists {} sizes, and there {}.", pipeline_.vram.size(),
           count == 1 ? "is one device" : fmt::format("are {} devices", count));
  }
  const bool wanted = count > 1 && (given_devices_ || !enough());
  for (size_t place = 1; place < count; ++place) {
    const auto gpu =
        place <= gpus.size() && !options_.imagined ? std::optional(gpus[place - 1]) : std::nullopt;
    const uint32_t number = gpu.value_or(place);
    if (!wanted) {
      note_left_out(number, fmt::format("the model fits on GPU {}", device_number(0)),
                    SPW_LOG_DEBUG);
    } else if (options_.imagined) {
      started_.push_back({place, number, options_.imagined->cards[place].name});
    } else {
      try {
        start(place, gpu);
      } catch (const Failure& failure) {
        if (given_devices_) throw;
        note_left_out(number, failure.what(), SPW_LOG_WARNING);
      }
    }
  }
  bandwidths_.reset();
}

void Runtime::note_left_out(uint32_t number, const std::string& reason, int32_t level) {
  left_out_.push_back(fmt::format("GPU {} is left out: {}.", number, reason));
  if (!options_.imagined) log_message(level, left_out_.back());
}

void Runtime::leave_out(size_t index, const std::string& reason) {
  note_left_out(device_number(index), reason, SPW_LOG_INFO);
  std::erase(devices_, started_[index].device.get());
  started_.erase(started_.begin() + static_cast<ptrdiff_t>(index));
  if (!bandwidths_) return;
  std::vector<DeviceRates>& others = bandwidths_->secondary;
  others.erase(others.begin() + static_cast<ptrdiff_t>(index - 1));
  double links = others.empty() ? 0 : bandwidths_->link;
  for (const DeviceRates& rates : others) links += rates.link;
  bandwidths_->all_links = std::min(bandwidths_->all_links, links);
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
  Budgets budgets{.device_is_cpu = device().kernels.is_cpu(),
                  .device_weights = pipeline_.device_weights,
                  .device_ring = pipeline_.device_ring,
                  .ram_weights = pipeline_.ram_memory.empty() ? 0 : pipeline_.ram_weights,
                  .ram_ring = pipeline_.ram_ring,
                  .device_experts = pipeline_.device_experts,
                  .ram_experts = pipeline_.ram_memory.empty() ? 0 : pipeline_.ram_experts};
  if (const auto& imagined = options_.imagined) {
    budgets.device_is_cpu = false;
    budgets.ram_bytes = less(imagined->ram.value_or(available_ram()), 2 * GiB);
  } else {
    // A share is left for the rest of the machine, so that nothing has to swap.
    const uint64_t available = available_ram();
    budgets.ram_bytes = less(available, std::min(available / 8, 2 * GiB) + working_ram);
    if (ram) {
      budgets.ram_bytes = std::min(budgets.ram_bytes, less(*ram, anonymous_ram() + working_ram));
    }
  }
  for (size_t index = 1; index < started_.size(); ++index) {
    const uint64_t bytes = device_budget(index, pipeline_.vram_of(started_[index].place),
                                         budgets.ram_bytes / (2 * started_.size()));
    budgets.secondary_bytes.push_back(bytes);
    if (budgets.device_is_cpu) budgets.ram_bytes -= bytes;
  }
  budgets.device_bytes = device_budget(0, vram, budgets.ram_bytes);
  return budgets;
}

uint64_t Runtime::device_budget(size_t index, std::optional<uint64_t> cap, uint64_t ram_bytes) {
  const auto& [place, number, name, device] = started_[index];
  if (options_.imagined) return less(options_.imagined->cards[place].vram, usual_runtime_vram);
  const spw_device gpu = device->kernels.describe();
  const uint64_t sharing = std::ranges::count(started_, number, &Started::number);
  const uint64_t free =
      device->kernels.is_cpu() ? ram_bytes : less(gpu.free_bytes / sharing, gpu.margin_bytes);
  return std::min(free, less(cap.value_or(UINT64_MAX), gpu.runtime_bytes + gpu.margin_bytes));
}

SurveyGround Runtime::survey_ground(size_t index) {
  const Budgets room = budgets();
  KernelSet* const beside = index == 0 ? cpu() : nullptr;
  std::string settings = describe_choice(pipeline_.device_kernels) +
                         (beside != nullptr ? describe_choice(pipeline_.cpu_kernels) : "") +
                         describe_choice(pipeline_.ram_memory);
  // Cards of one name may sit in slots of different widths.
  if (const char* visible = std::getenv("CUDA_VISIBLE_DEVICES"))
    settings += fmt::format("of {} ", visible);
  if (index > 0) settings += fmt::format("device {} ", started_[index].number);
  return {*devices_[index],
          beside,
          pages_,
          settings,
          index == 0 ? room.device_bytes : room.secondary_bytes[index - 1],
          room.ram_bytes};
}

SurveyGround Runtime::ground_of_all() {
  SurveyGround all = survey_ground();
  for (size_t index = 1; index < devices_.size(); ++index) {
    all.settings += fmt::format("with device {} ", started_[index].number);
    all.device_bytes = std::min(all.device_bytes, survey_ground(index).device_bytes);
  }
  return all;
}

Bandwidths Runtime::survey() {
  const bool afresh = options_.survey == Survey::afresh;
  Bandwidths rates = survey_bandwidths(survey_ground(), afresh);
  for (size_t index = 1; index < devices_.size(); index = rates.devices()) {
    try {
      rates.secondary.push_back(survey_bandwidths(survey_ground(index), afresh).of(0));
    } catch (const Failure& failure) {
      if (given_devices_) throw;
      leave_out(index, failure.what());
    }
  }
  if (devices_.size() > 1) rates.all_links = survey_all_links(ground_of_all(), devices_, afresh);
  return rates;
}

const Bandwidths& Runtime::bandwidths() {
  if (bandwidths_) return *bandwidths_;
  device();
  if (!options_.imagined) return bandwidths_.emplace(survey());
  const Bandwidths& whole = options_.imagined->bandwidths;
  Bandwidths& rates = bandwidths_.emplace(whole);
  rates.secondary.clear();
  double links = rates.link;
  for (size_t index = 1; index < started_.size(); ++index) {
    links += rates.secondary.emplace_back(whole.of(started_[index].place)).link;
  }
  rates.all_links = rates.secondary.empty() ? 0 : std::min(links, whole.all_links);
  return rates;
}

void Runtime::check_survey(const PassTotals& totals) {
  const auto beats = [&](Road road, double bandwidth, double seconds) {
    return bandwidth > 0 && static_cast<double>(totals.traffic[road]) > 1.3 * bandwidth * seconds;
  };
  if (bandwidths_ && !survey_forgotten_ && totals.steady_passes > 1 &&
      (beats(Road::link, std::max(bandwidths_->link, bandwidths_->all_links), totals.seconds) ||
       beats(Road::cpu, bandwidths_->cpu, totals.cpu_seconds))) {
    for (size_t index = 0; index < devices_.size(); ++index) forget_survey(survey_ground(index));
    if (devices_.size() > 1) forget_survey(ground_of_all());
    survey_forgotten_ = true;
  }
}

}  // namespace spillway
