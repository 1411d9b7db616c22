#include "server/status.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/units.hpp"
#include "engine/engine.hpp"
#include "text/json.hpp"

namespace spillway {
namespace {

// Of passes, for one measurement. The end of the last request ends one sooner.
constexpr double measured_seconds = 0.5;

// `busy_seconds` is unknown for a road whose bandwidth has not been measured.
Json road_load(uint64_t bytes, std::optional<double> busy_seconds, double seconds) {
  const auto share = [&](double amount) { return seconds > 0 ? amount / seconds : 0; };
  return {{"bytes_per_second", share(static_cast<double>(bytes))},
          {"busy", busy_seconds ? Json(std::clamp(share(*busy_seconds), 0.0, 1.0)) : Json()}};
}

std::optional<double> seconds_to_move(uint64_t bytes, double bandwidth) {
  if (bytes == 0) return 0;
  return bandwidth > 0 ? std::optional(static_cast<double>(bytes) / bandwidth) : std::nullopt;
}

}  // namespace

Status::Work Status::Work::since(const Work& earlier) const {
  Work work{traffic, seconds - earlier.seconds, cpu_seconds - earlier.cpu_seconds,
            read_stall_seconds - earlier.read_stall_seconds};
  for (const Road road : all_roads) work.traffic[road] -= earlier.traffic[road];
  for (size_t i = 0; i < most_devices; ++i)
    work.link_bytes[i] = link_bytes[i] - earlier.link_bytes[i];
  return work;
}

void Status::follow(Engine& engine, const Generator& generator) {
  const PassTotals& passes = engine.totals();
  Work total{passes.traffic, passes.seconds, passes.cpu_seconds, passes.read_stall_seconds};
  {
    const std::lock_guard lock(mutex_);
    devices_ = engine.devices();
    for (size_t i = 0; i < devices_.size(); ++i)
      total.link_bytes[i] = devices_[i].traffic[Road::link];
  }
  const Work recent = total.since(total_);
  const bool due = recent.seconds >= measured_seconds || (generator.idle() && recent.seconds > 0);
  if (!due && measured_ns_ > 0) return;
  Report report = engine.report();
  const TierBytes weights = engine.forecast(1).weights;
  const std::lock_guard lock(mutex_);
  model_ = engine.name();
  context_ = engine.context();
  report_ = std::move(report);
  weights_ = weights;
  total_ = total;
  recent_ = recent;
  measured_ns_ = now_ns();
}

std::vector<DeviceUse> Status::devices() const {
  const std::lock_guard lock(mutex_);
  return devices_;
}

std::string Status::text(const GeneratorFigures& figures) const {
  const std::lock_guard lock(mutex_);
  const Traffic& traffic = recent_.traffic;
  const auto load_of = [&](uint64_t bytes, double bandwidth) {
    return road_load(bytes, seconds_to_move(bytes, bandwidth), recent_.seconds);
  };
  const TierBytes& state = figures.totals.state_bytes;
  Json gpus;
  for (size_t i = 0; i < devices_.size(); ++i) {
    gpus.push_back({{"number", devices_[i].number},
                    {"name", devices_[i].name},
                    {"is_cpu", report_.device_is_cpu},
                    {"weight_bytes", devices_[i].weight_bytes},
                    {"state_bytes", i == 0 ? state[Tier::device] : 0},
                    {"link", load_of(recent_.link_bytes[i], report_.bandwidths.of(i).link)}});
  }
  // A CPU that stands in for the GPU computes all the weights, whenever it has them.
  const Json cpu = report_.device_is_cpu
                       ? road_load(traffic[Road::device] + traffic[Road::link] + traffic[Road::cpu],
                                   recent_.seconds - recent_.read_stall_seconds, recent_.seconds)
                       : road_load(traffic[Road::cpu], recent_.cpu_seconds, recent_.seconds);
  return json_text(
      {{"status", "ok"},
       {"model", model_},
       {"context", context_},
       {"sequences", figures.running + figures.waiting},
       {"gpus", gpus},
       {"ram", {{"weight_bytes", weights_[Tier::ram]}, {"state_bytes", state[Tier::ram]}}},
       {"storage", {{"weight_bytes", weights_[Tier::storage]}}},
       {"cpu", cpu},
       {"drive", load_of(traffic[Road::drive], report_.bandwidths.drive)},
       {"measured_seconds_ago", seconds_since(measured_ns_)}});
}

}  // namespace spillway
