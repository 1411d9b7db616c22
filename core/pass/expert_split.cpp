#include "pass/expert_split.hpp"

#include <algorithm>
#include <tuple>

namespace spillway {

namespace {

constexpr double learning_rate = 0.05;
// A copy starts some time after it is decided, and the device computes only once it has arrived.
constexpr double device_lag = 35e-6;
// The CPU's threads sleep while a layer waits for the drive.
constexpr double wake_seconds = 250e-6;

}  // namespace

void ExpertSplit::begin_layer(const ExpertLayer& layer, double now, uint64_t copies_under_way,
                              bool swaps, bool wide) {
  if (layer.first > 0) gap_ += learning_rate * (std::clamp(now - layer_end_, 0.0, 2e-3) - gap_);
  layer_ = &layer;
  now_ = now;
  wide_ = wide;
  copies_per_expert_ = swaps ? 2 : 1;
  copies_queued_ = copies_under_way;
  // Unchecked, a link that is slower than surveyed would pass for a long gap, and be given more.
  const double copy = costs_.link_seconds(layer);
  const double latest = now + static_cast<double>(copies_under_way) * copy;
  link_free_ = std::clamp(link_free_, std::max(now, latest - copy), latest);
}

double ExpertSplit::cpu_road_seconds(const WantedExpert& expert) const {
  return costs_.cpu_seconds(*layer_, expert.tokens, wide_) +
         (wide_ ? expert.tokens * result_copy_seconds : 0);
}

size_t ExpertSplit::split_by_share(std::span<const WantedExpert> wanted) {
  owed_ += costs_.cpu_share.value_or(0) *
           static_cast<double>(std::ranges::count(wanted, false, &WantedExpert::on_device));
  const auto for_cpu = static_cast<size_t>(owed_);
  owed_ -= static_cast<double>(for_cpu);
  return wanted.size() - for_cpu;
}

size_t ExpertSplit::split(std::span<WantedExpert> wanted, bool cpu_may_compute, size_t unread) {
  const auto arrival = [&](const WantedExpert& expert) {
    return expert.on_device ? std::clamp(arrivals_[expert.id], now_, link_free_) : link_free_;
  };
  std::ranges::sort(wanted, {}, [&](const WantedExpert& expert) {
    return std::tuple(!expert.on_device, arrival(expert), ~expert.tokens, expert.id);
  });
  cpu_forecast_ = 0;
  device_end_ = layer_end_ = now_;
  if (!cpu_may_compute) return wanted.size();
  if (costs_.cpu_share || costs_.bandwidths.cpu_shared == 0) return split_by_share(wanted);

  // One of them may have been read ahead in part.
  const double reads_end =
      now_ + std::max(static_cast<double>(unread) - 0.5, 0.0) * costs_.drive_seconds(*layer_);
  double cpu = 0;
  for (const WantedExpert& expert : wanted) cpu += cpu_road_seconds(expert);
  size_t count = 0;
  double queued = 0;
  for (const WantedExpert& expert : wanted) {
    if (!expert.on_device) queued += copies_per_expert_ * costs_.link_seconds(*layer_);
    const double arrives = arrival(expert) + queued;
    if (arrives > reads_end && arrives + device_lag > now_ + queueing_ + cpu) break;
    device_end_ = arrives;
    cpu -= cpu_road_seconds(expert);
    ++count;
  }
  for (const WantedExpert& expert : wanted.subspan(count)) {
    cpu_forecast_ += costs_.cpu_seconds(*layer_, expert.tokens, wide_);
  }
  layer_end_ = std::max({device_end_, reads_end, now_ + queueing_ + cpu});
  return count;
}

bool ExpertSplit::give_late_to_cpu(const WantedExpert& expert) {
  const double seconds = costs_.cpu_seconds(*layer_, expert.tokens, wide_);
  if (seconds == 0 || seconds + wake_seconds > costs_.link_seconds(*layer_) + device_lag)
    return false;
  cpu_forecast_ += seconds;
  return true;
}

// An idle link always has time, or a narrow one would never change the cache.
bool ExpertSplit::link_has_time(size_t queued, const ExpertLayer& layer) const {
  return (queued == 0 && link_free_ == now_) ||
         link_free_ + copies_per_expert_ * costs_.link_seconds(layer) * (queued + 1.0 / 3) <
             layer_end_ + gap_;
}

void ExpertSplit::note_copy(ExpertId id, const ExpertLayer& layer) {
  ++copies_queued_;
  link_free_ += copies_per_expert_ * costs_.link_seconds(layer);
  arrivals_[id] = link_free_;
}

void ExpertSplit::end_layer(double now, double cpu_seconds, bool waited) {
  layer_end_ = std::max(device_end_, now);
  // A layer that waited for the drive says nothing of the time that queueing takes.
  if (cpu_seconds > 0 && !waited && !wide_) {
    queueing_ += learning_rate * (std::clamp(now - now_ - cpu_seconds, 0.0, 500e-6) - queueing_);
  }
  costs_.learn_expert_seconds(cpu_forecast_, cpu_seconds, wide_);
}

}  // namespace spillway
