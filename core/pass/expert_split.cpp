#include "pass/expert_split.hpp"

#include <algorithm>
#include <cmath>
#include <tuple>

namespace spillway {

namespace {

constexpr double learning_rate = 0.05;
// A copy starts some time after it is decided, and the device computes only once it has arrived.
constexpr double device_lag = 35e-6;
// The CPU's threads sleep while a layer waits for the drive.
constexpr double wake_seconds = 250e-6;

}  // namespace

void ExpertSplit::begin_layer(const ExpertLayer& layer, double now, std::span<const Link> links,
                              double swap_share, bool wide) {
  if (layer.first > 0) gap_ += learning_rate * (std::clamp(now - layer_end_, 0.0, 2e-3) - gap_);
  layer_ = &layer;
  now_ = now;
  wide_ = wide;
  copies_per_expert_ = 1 + swap_share;
  copies_queued_ = 0;
  queues_.resize(links.size());
  for (size_t device = 0; device < links.size(); ++device) {
    Queue& queue = queues_[device];
    queue.slots = links[device].slots;
    copies_queued_ += links[device].copies_under_way;
    // Unchecked, a link that is slower than surveyed would pass for a long gap, and be given more.
    const double copy = costs_.link_seconds(layer, device);
    const double latest = now + static_cast<double>(links[device].copies_under_way) * copy;
    queue.free = std::clamp(queue.free, std::max(now, latest - copy), latest);
  }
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
    return expert.on_device ? std::clamp(arrivals_[expert.id], now_, queues_[expert.device].free)
                            : 0;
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
  PerDevice<uint64_t> queued;
  for (const WantedExpert& expert : wanted) {
    double arrives = arrival(expert);
    if (!expert.on_device) {
      const size_t device = choose_device(*layer_, expert.tokens, queued);
      arrives = free_after(++queued[device], *layer_, device);
    }
    if (arrives > reads_end && arrives + device_lag > now_ + queueing_ + cpu) break;
    device_end_ = std::max(device_end_, arrives);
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

double ExpertSplit::free_after(uint64_t queued, const ExpertLayer& layer, size_t device) const {
  return queues_[device].free +
         static_cast<double>(queued) * copies_per_expert_ * costs_.link_seconds(layer, device);
}

// Of those on which it would be done about as soon, the one whose cache has turned over least. So
// the caches age alike, as one would.
size_t ExpertSplit::choose_device(const ExpertLayer& layer, uint32_t tokens,
                                  const PerDevice<uint64_t>& queued) const {
  const auto copies = [&](size_t device) {
    return static_cast<double>(queues_[device].copies + queued[device]);
  };
  PerDevice<double> done;
  double soonest = done[0] = free_after(queued[0] + 1, layer, 0);
  double all_copies = copies(0);
  for (size_t device = 1; device < queues_.size(); ++device) {
    // The results of its earlier experts are in the way too.
    const double results =
        static_cast<double>(queued[device] + 1) * costs_.result_seconds(layer, tokens, device);
    done[device] = queues_[device].slots > 0
                       ? free_after(queued[device] + 1, layer, device) + results
                       : HUGE_VAL;
    soonest = std::min(soonest, done[device]);
    all_copies += copies(device);
  }
  const auto may_take = [&](size_t device) {
    if (!costs_.secondary_share) return done[device] <= soonest + device_lag;
    const bool owed = all_copies - copies(0) < *costs_.secondary_share * (all_copies + 1);
    return queues_[device].slots > 0 && owed == (device > 0);
  };
  std::optional<size_t> chosen;
  const auto turnover = [&](size_t device) {
    return copies(device) / static_cast<double>(queues_[device].slots);
  };
  for (size_t device = 0; device < queues_.size(); ++device) {
    if (may_take(device) && (!chosen || turnover(device) < turnover(*chosen))) chosen = device;
  }
  return chosen.value_or(0);
}

// An idle link always has time, or a narrow one would never change the cache.
bool ExpertSplit::link_has_time(size_t queued, const ExpertLayer& layer, size_t device) const {
  return (queued == 0 && queues_[device].free == now_) ||
         free_after(queued, layer, device) +
                 copies_per_expert_ * costs_.link_seconds(layer, device) / 3 <
             layer_end_ + gap_;
}

void ExpertSplit::note_copy(ExpertId id, const ExpertLayer& layer, size_t device, uint32_t tokens) {
  ++copies_queued_;
  ++queues_[device].copies;
  arrivals_[id] = queues_[device].free =
      free_after(1, layer, device) + costs_.result_seconds(layer, tokens, device);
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
