// Who computes the experts that a layer has chosen, and what else the link has time for.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "tiers/expert.hpp"
#include "tiers/roads.hpp"

namespace spillway {

struct WantedExpert {
  ExpertId id = 0;
  uint32_t tokens = 0;
  bool on_device = false;  // or on its way there
};

// Keeps a forecast of the link's queue. Times are seconds on any one clock.
class ExpertSplit {
 public:
  // Without `host_share`, the host takes what ends the layer soonest.
  ExpertSplit(const Roads& roads, std::optional<double> host_share, size_t experts);

  // Once the layer's routing is known.
  void begin_layer(const ExpertLayer& layer, double now, uint64_t copies_under_way);
  // Puts those for the device first, in the order in which they will be there. Returns how many.
  size_t split(std::span<WantedExpert> wanted, bool host_may_compute);
  // Whether an expert behind `queued` more bytes is worth starting before the next layer's own.
  bool link_has_time(uint64_t queued, uint64_t bytes) const;
  void note_copy(ExpertId id, uint64_t bytes);
  // With the time that the host's share took, if it had one.
  void end_layer(double now, double host_seconds);

 private:
  double link_seconds(uint64_t bytes) const;
  double host_seconds(const WantedExpert& expert) const;
  size_t split_by_share(std::span<const WantedExpert> wanted);

  Roads roads_;
  std::optional<double> host_share_;
  std::vector<double> arrivals_;
  const ExpertLayer* layer_ = nullptr;
  double now_ = 0;
  double link_free_ = 0;
  double device_end_ = 0;  // when the layer's last copy will have arrived
  double layer_end_ = 0;
  double host_forecast_ = 0;
  double host_slowness_ = 1;  // against the survey, which knows neither the types nor the sizes
  double gap_ = 100e-6;       // from the end of a layer's experts to the next routing
  double queueing_ = 40e-6;   // of the link's and the device's work, before the host can start
  double owed_ = 0;
};

}  // namespace spillway
