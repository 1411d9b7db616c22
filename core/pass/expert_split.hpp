// Who computes the experts that a layer has chosen, and what else the links have time for.
#pragma once

#include <span>
#include <vector>

#include "plan/cost_model.hpp"

namespace spillway {

struct WantedExpert {
  ExpertId id = 0;
  uint32_t tokens = 0;
  bool on_device = false;  // or on its way there
  size_t device = 0;       // that it is on
};

// Keeps a forecast of each link's queue. Times are seconds on any one clock.
class ExpertSplit {
 public:
  ExpertSplit(CostModel& costs, size_t experts) : costs_(costs), arrivals_(experts) {}

  // Once the layer's routing is known. `swap_share` of the copies up take one down.
  struct Link {
    uint64_t copies_under_way = 0;
    uint64_t slots = 1;  // on its device, for this layer's experts
  };
  void begin_layer(const ExpertLayer& layer, double now, std::span<const Link> links,
                   double swap_share = 0, bool wide = false);
  uint64_t copies_queued() const { return copies_queued_; }
  // Puts those for the device first, in the order in which they will be there. Returns how many.
  // The layer cannot end before `unread` others have come from the drive.
  size_t split(std::span<WantedExpert> wanted, bool cpu_may_compute, size_t unread = 0);
  // After `split`, for one that will come from the drive when the others are done.
  bool give_late_to_cpu(const WantedExpert& expert);
  // The device for an expert that is on none, behind so many that `note_copy` has not been told of.
  size_t choose_device(const ExpertLayer& layer, uint32_t tokens,
                       const PerDevice<uint64_t>& queued = {}) const;
  // Whether an expert behind `queued` others is worth starting before the next layer's own.
  bool link_has_time(size_t queued, const ExpertLayer& layer, size_t device = 0) const;
  void note_copy(ExpertId id, const ExpertLayer& layer, size_t device = 0, uint32_t tokens = 0);
  // With the time that the CPU's share took, if it had one.
  void end_layer(double now, double cpu_seconds, bool waited = false);

 private:
  // With the copies of its results, which are many only in a wide pass.
  double cpu_road_seconds(const WantedExpert& expert) const;
  size_t split_by_share(std::span<const WantedExpert> wanted);
  double free_after(uint64_t queued, const ExpertLayer& layer, size_t device) const;

  CostModel& costs_;
  std::vector<double> arrivals_;
  const ExpertLayer* layer_ = nullptr;
  bool wide_ = false;  // the pass
  double copies_per_expert_ = 1;
  uint64_t copies_queued_ = 0;
  double now_ = 0;
  struct Queue {
    double free = 0;  // when it will be
    uint64_t slots = 0;
    uint64_t copies = 0;  // ever
  };
  std::vector<Queue> queues_;
  double device_end_ = 0;  // when the layer's last copy will have arrived
  double layer_end_ = 0;
  double cpu_forecast_ = 0;
  double gap_ = 100e-6;      // from the end of a layer's experts to the next routing
  double queueing_ = 40e-6;  // of the link's and the device's work, before the CPU can start
  double owed_ = 0;
};

}  // namespace spillway
