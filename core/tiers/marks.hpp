#pragma once

#include <deque>

#include "plugin/kernel_set.hpp"

namespace spillway {

// Numbered points in one of a device's queues. 0 is a point that has always been reached. Events
// are reused, so waiting for an old point may wait for a later one.
class Marks {
 public:
  Marks(KernelSet& device, int32_t queue) : device_(device), queue_(queue) {}

  uint64_t add() {
    if (events_.size() < most_events) events_.emplace_back(device_);
    event(last_ + 1).record(queue_);
    return ++last_;
  }
  void await_in(int32_t other_queue, uint64_t mark) {
    if (mark <= std::max(reached_, awaited_)) return;
    event(mark).await_in(other_queue);
    awaited_ = mark;
  }
  void wait(uint64_t mark) {
    if (mark <= reached_) return;
    event(mark).wait();
    reached_ = mark;
  }
  bool reached(uint64_t mark) {
    if (mark > reached_ && event(mark).reached()) reached_ = mark;
    return mark <= reached_;
  }
  uint64_t unreached() {
    uint64_t count = 0;
    while (count < most_events && !reached(last_ - count)) ++count;
    return count;
  }

 private:
  static constexpr size_t most_events = 1024;

  Event& event(uint64_t mark) { return events_[(mark - 1) % most_events]; }

  KernelSet& device_;
  int32_t queue_;
  std::deque<Event> events_;
  uint64_t last_ = 0;
  uint64_t reached_ = 0;
  uint64_t awaited_ = 0;
};

}  // namespace spillway
