#pragma once

#include <atomic>
#include <deque>
#include <mutex>

#include "plugin/kernel_set.hpp"

namespace spillway {

// A point in one of a device's queues. Later points are larger, and 0 has always been reached.
using Fence = uint64_t;

// The fences of one queue. Events are reused, so waiting for an old one may wait for a later one.
// `add` drives the queue and `await_in` the other; any thread may call the rest.
class Fences {
 public:
  Fences(KernelSet& device, int32_t queue) : device_(device), queue_(queue) {}

  Fence add() {
    const std::lock_guard lock(mutex_);
    if (events_.size() < most_events) events_.emplace_back(device_);
    event(last_ + 1).record(queue_);
    return ++last_;
  }
  void await_in(int32_t other_queue, Fence fence) {
    const std::lock_guard lock(mutex_);
    if (fence <= std::max(reached_, awaited_)) return;
    event(fence).await_in(other_queue);
    awaited_ = fence;
  }
  bool reached(Fence fence, bool block = false) {
    std::unique_lock lock(mutex_);
    if (fence <= reached_) return true;
    Event& point = event(fence);
    lock.unlock();
    if (!point.reached(block)) return false;
    lock.lock();
    reached_ = std::max(reached_, fence);
    return true;
  }
  uint64_t unreached() {
    uint64_t count = 0;
    for (const Fence last = last_; count < most_events && !reached(last - count);) ++count;
    return count;
  }

 private:
  static constexpr size_t most_events = 1024;

  Event& event(Fence fence) { return events_[(fence - 1) % most_events]; }

  KernelSet& device_;
  int32_t queue_;
  std::mutex mutex_;
  std::deque<Event> events_;
  std::atomic<Fence> last_ = 0;
  Fence reached_ = 0;
  Fence awaited_ = 0;
};

}  // namespace spillway
