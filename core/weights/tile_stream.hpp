// Decides when each streamed tile is read and copied: in order of use, as far ahead as the rings
// and the policy allow, and on from one pass into the next.
#pragma once

#include "weights/prefetch_policy.hpp"
#include "weights/weight_store.hpp"

namespace spillway {

// The tiles that a pass takes over the links, in order of use, and the device that each goes to.
struct Route {
  std::vector<TileId> tiles;
  std::vector<uint8_t> devices;

  bool empty() const { return tiles.empty(); }
  bool operator==(const Route&) const = default;
};

class TileStream {
 public:
  TileStream(WeightStore& store, PrefetchPolicy* policy)
      : store_(store), policy_(policy), under_way_(store.weights().tiles.size()) {}

  // The next pass is expected to take the same route, and its first tiles arrive early. Another
  // route costs the time to refill the rings.
  void begin_pass(const Route& route);
  // Makes a compute queue wait for the route's next tile, and returns its address on its device.
  std::byte* acquire();
  // The work that reads the acquired tile is in the compute queue, so its slot may be reused.
  void release();
  void end_pass();
  // Before the plan is replaced, and after a pass that failed.
  void stop();

 private:
  void ask_policy();
  bool request(size_t position, Tier tier);
  void copy_what_is_read();
  void advance();
  WeightId id(size_t position) const {
    return store_.id_on(queue_.tiles[position], queue_.devices[position]);
  }

  WeightStore& store_;
  PrefetchPolicy* policy_;
  Route queue_;  // this pass's route, and then the next one's
  Route ahead_;
  bool loading_ = false;
  std::vector<bool> under_way_;  // a tile waits for its last use before it is fetched again
  // Positions in the queue: used <= staged <= copied <= read.
  size_t used_ = 0;
  size_t staged_ = 0;  // the first that may still take a slot of the ring in RAM
  size_t copied_ = 0;  // the least of those for each device
  PerDevice<size_t> copied_to_;
  size_t read_ = 0;
  size_t copy_limit_ = 0;  // as far as the policy allows
  size_t read_limit_ = 0;
};

}  // namespace spillway
