// Threads that share the units of one job at a time. The calling thread is one of them.
#pragma once

#include <atomic>
#include <cstdint>
#include <thread>
#include <vector>

#include "cores.hpp"
#include "math.hpp"

namespace cpu {

// An element that is handled alone costs about as much as this many products of a projection.
inline constexpr uint64_t element_products = 16;

class Pool {
 public:
  // The first place is the caller's, which is not bound to it.
  explicit Pool(const std::vector<ThreadPlace>& places);
  explicit Pool(uint64_t threads) : Pool(place_threads(threads)) {}
  ~Pool();

  uint64_t threads() const { return threads_; }

  // Calls `body(Range)` for ranges that cover [0, units), and returns when all are done. A unit is
  // worth about `unit_products` multiplications. `body` must not throw. Ranges are handed out in
  // order, so it may wait for what the units before its own produce.
  template <class Body>
  void share(uint64_t units, uint64_t unit_products, const Body& body) {
    start(units, unit_products, body);
    finish();
  }

  // The two halves of `share`. Between them the caller is free, and `body` must stay alive.
  template <class Body>
  void start(uint64_t units, uint64_t unit_products, const Body& body) {
    start_job(
        {&body, [](const void* self, Range range) { (*static_cast<const Body*>(self))(range); },
         units},
        unit_products);
  }
  void finish();
  // Idle threads sleep now, where they would otherwise spin for a while first.
  void rest() { resting_ = true; }

  // As `share`, with `body(unit)` for each unit.
  template <class Body>
  void for_each(uint64_t units, uint64_t unit_products, const Body& body) {
    share(units, unit_products, [&](Range range) {
      for (uint64_t unit = range.begin; unit < range.end; ++unit) body(unit);
    });
  }

  static void await_zero(const std::atomic<uint64_t>& count);

 private:
  struct Job {
    const void* body;
    void (*call)(const void* body, Range range);
    uint64_t units;
  };

  void start_job(const Job& job, uint64_t unit_products);
  void take_units(bool efficiency_core);
  void serve(const ThreadPlace& place);
  void wake_sleepers();
  void stop();

  const uint64_t threads_;
  // Read only by a thread that holds units, so the job ends without waiting for idle ones.
  Job job_{};
  std::atomic<uint64_t> least_units_ = 1;
  std::atomic<bool> stopping_ = false;
  std::atomic<bool> resting_ = false;
  alignas(64) std::atomic<int64_t> unclaimed_ = 0;  // late claims take it below 0
  alignas(64) std::atomic<uint64_t> unfinished_ = 0;
  alignas(64) std::atomic<uint32_t> alarm_ = 0;  // a futex, which changes to wake the sleepers
  std::atomic<uint32_t> sleepers_ = 0;
  std::vector<std::thread> workers_;
};

}  // namespace cpu
