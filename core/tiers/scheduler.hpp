#pragma once

#include <optional>
#include <span>
#include <vector>

#include "tiers/stream.hpp"

namespace spillway {

// The tiles that a pass takes over the link, in order of use.
using Route = std::vector<TileId>;

// Keeps a stream running from one pass into the next.
class Scheduler {
 public:
  Scheduler(TileStore& store, PrefetchPolicy* policy, Timeline* timeline)
      : store_(store), policy_(policy), timeline_(timeline) {}

  // The next pass is expected to take the same route, and its first tiles arrive early. Another
  // route costs the time to refill the rings.
  void begin_pass(const Route& route);
  // For each tile of the route in turn; see Stream.
  std::byte* acquire() { return stream_->acquire(); }
  void release() { stream_->release(); }
  // After the compute queue has finished the pass. Returns how long it waited for reads.
  double end_pass();

  // Before the plan is replaced, and after a pass that failed.
  void stop();

 private:
  bool all_settled(const Route& route) const;

  TileStore& store_;
  PrefetchPolicy* policy_;
  Timeline* timeline_;
  std::optional<Stream> stream_;
  Route ahead_;
  bool loading_ = false;
};

}  // namespace spillway
