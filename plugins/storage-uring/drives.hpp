// Shares reads among the drives that hold copies of a model, and simulates a slower drive.
#pragma once

#include <algorithm>
#include <cstdint>

namespace spw::uring {

// A drive that serves pieces one after another, none sooner than its latency. Zero is no limit.
struct Throttle {
  uint64_t bytes_per_second = 0;
  uint64_t latency_ns = 0;
  bool active() const { return bytes_per_second != 0 || latency_ns != 0; }
};

// What one drive has queued, and how fast it has been.
class Drive {
 public:
  explicit Drive(Throttle throttle = {}) : throttle_(throttle) {}

  uint64_t queued_pieces() const { return queued_pieces_; }

  // How long a piece that is started now would take. Each goes to the drive with the least.
  double expected_ns(uint64_t bytes, uint64_t now_ns) const {
    if (forgotten(now_ns)) return 0;
    return static_cast<double>(queued_work_ + work(bytes)) * busy_ns_ / finished_work_;
  }

  // Returns the time before which the piece must not be finished.
  uint64_t start(uint64_t bytes, uint64_t now_ns) {
    if (forgotten(now_ns)) finished_work_ = busy_ns_ = first_guess;
    if (queued_pieces_++ == 0) last_event_ns_ = now_ns;
    queued_work_ += work(bytes);
    due_ns_ = std::max(due_ns_, now_ns + throttle_.latency_ns);
    if (throttle_.bytes_per_second != 0) {
      due_ns_ += bytes * 1'000'000'000 / throttle_.bytes_per_second;
    }
    return due_ns_;
  }

  void finish(uint64_t bytes, uint64_t now_ns) {
    --queued_pieces_;
    queued_work_ -= work(bytes);
    finished_work_ += static_cast<double>(work(bytes));
    busy_ns_ += static_cast<double>(now_ns - last_event_ns_);
    last_event_ns_ = now_ns;
    if (finished_work_ > remembered_work) {
      finished_work_ /= 2;
      busy_ns_ /= 2;
    }
  }

  void abandon() { queued_pieces_ = queued_work_ = due_ns_ = 0; }

 private:
  static constexpr double first_guess = 1e6;  // bytes, and nanoseconds: 1 GB/s
  static constexpr double remembered_work = 256e6;

  // A small read costs its latency, which would otherwise make the drive look slow.
  static uint64_t work(uint64_t bytes) { return std::max<uint64_t>(bytes, 128 << 10); }

  // A drive that was passed over for seconds is tried again: it may only have been waking up.
  bool forgotten(uint64_t now_ns) const {
    return queued_pieces_ == 0 && now_ns - last_event_ns_ > 5'000'000'000;
  }

  Throttle throttle_;
  uint64_t due_ns_ = 0;
  uint64_t queued_pieces_ = 0;
  uint64_t queued_work_ = 0;
  double finished_work_ = first_guess;
  double busy_ns_ = first_guess;
  uint64_t last_event_ns_ = 0;
};

}  // namespace spw::uring
