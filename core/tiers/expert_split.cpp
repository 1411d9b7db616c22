#include "tiers/expert_split.hpp"

#include <algorithm>
#include <tuple>

namespace spillway {

namespace {

constexpr double learning_rate = 0.05;
// A copy starts some time after it is decided, and the device computes only once it has arrived.
constexpr double device_lag = 35e-6;

}  // namespace

ExpertSplit::ExpertSplit(const Roads& roads, std::optional<double> host_share, size_t experts)
    : roads_(roads), host_share_(host_share), arrivals_(experts) {}

double ExpertSplit::link_seconds(uint64_t bytes) const {
  return time_for(static_cast<double>(bytes),
                  roads_.link_shared > 0 ? roads_.link_shared : roads_.link);
}

double ExpertSplit::host_seconds(const WantedExpert& expert) const {
  return host_slowness_ *
         std::max(
             time_for(static_cast<double>(layer_->bytes()), roads_.host_shared),
             time_for(2 * static_cast<double>(layer_->weights) * expert.tokens, roads_.host_flops));
}

void ExpertSplit::begin_layer(const ExpertLayer& layer, double now, uint64_t copies_under_way) {
  if (layer.first > 0) gap_ += learning_rate * (std::clamp(now - layer_end_, 0.0, 2e-3) - gap_);
  layer_ = &layer;
  now_ = now;
  // Unchecked, a link that is slower than surveyed would pass for a long gap, and be given more.
  const double copy = link_seconds(layer.bytes());
  const double latest = now + static_cast<double>(copies_under_way) * copy;
  link_free_ = std::clamp(link_free_, std::max(now, latest - copy), latest);
}

size_t ExpertSplit::split_by_share(std::span<const WantedExpert> wanted) {
  owed_ += host_share_.value_or(0) *
           static_cast<double>(std::ranges::count(wanted, false, &WantedExpert::on_device));
  const auto for_host = static_cast<size_t>(owed_);
  owed_ -= static_cast<double>(for_host);
  return wanted.size() - for_host;
}

size_t ExpertSplit::split(std::span<WantedExpert> wanted, bool host_may_compute) {
  const auto arrival = [&](const WantedExpert& expert) {
    return expert.on_device ? std::clamp(arrivals_[expert.id], now_, link_free_) : link_free_;
  };
  std::ranges::sort(wanted, {}, [&](const WantedExpert& expert) {
    return std::tuple(!expert.on_device, arrival(expert), ~expert.tokens, expert.id);
  });
  host_forecast_ = 0;
  device_end_ = layer_end_ = now_;
  if (!host_may_compute) return wanted.size();
  if (host_share_ || roads_.host_shared == 0) return split_by_share(wanted);

  double host = 0;
  for (const WantedExpert& expert : wanted) host += host_seconds(expert);
  size_t count = 0;
  double queued = 0;
  for (const WantedExpert& expert : wanted) {
    if (!expert.on_device) queued += link_seconds(layer_->bytes());
    const double arrives = arrival(expert) + queued;
    if (arrives > now_ && arrives + device_lag > now_ + queueing_ + host) break;
    device_end_ = arrives;
    host -= host_seconds(expert);
    ++count;
  }
  if (count < wanted.size()) host_forecast_ = host;
  layer_end_ = std::max(device_end_, now_ + queueing_ + host_forecast_);
  return count;
}

// An idle link always has time, or a narrow one would never change the cache.
bool ExpertSplit::link_has_time(uint64_t queued, uint64_t bytes) const {
  return (queued == 0 && link_free_ == now_) ||
         link_free_ + link_seconds(queued + bytes / 3) < layer_end_ + gap_;
}

void ExpertSplit::note_copy(ExpertId id, uint64_t bytes) {
  link_free_ += link_seconds(bytes);
  arrivals_[id] = link_free_;
}

void ExpertSplit::end_layer(double now, double host_seconds) {
  layer_end_ = std::max(device_end_, now);
  if (host_seconds > 0) {
    queueing_ += learning_rate * (std::clamp(now - now_ - host_seconds, 0.0, 500e-6) - queueing_);
  }
  // A host that gets no work is given another chance, slowly.
  const double error = host_forecast_ > 0   ? host_seconds / host_forecast_
                       : host_slowness_ > 1 ? 0.9
                                            : 1;
  host_slowness_ *= 1 + learning_rate * (std::clamp(error, 0.5, 2.0) - 1);
}

}  // namespace spillway
