#include "copy_queue.hpp"

#include <cstring>

namespace cpu {

void copy_now(const spw_copy& copy) {
  for (uint64_t row = 0; row < copy.rows && copy.row_bytes > 0; ++row) {
    std::memcpy(static_cast<char*>(copy.destination) + row * copy.destination_stride,
                static_cast<const char*>(copy.source) + row * copy.source_stride, copy.row_bytes);
  }
}

CopyQueue::~CopyQueue() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  added_.notify_one();
  if (thread_.joinable()) thread_.join();
}

void CopyQueue::add(const spw_copy& copy) {
  {
    const std::lock_guard lock(mutex_);
    if (!thread_.joinable()) thread_ = std::thread(&CopyQueue::serve, this);
    waiting_.push_back(copy);
  }
  added_.notify_one();
}

uint64_t CopyQueue::end() {
  const std::lock_guard lock(mutex_);
  return done_ + waiting_.size();
}

bool CopyQueue::reached(uint64_t point, bool block) {
  if (point == 0) return true;
  std::unique_lock lock(mutex_);
  if (block) advanced_.wait(lock, [&] { return done_ >= point; });
  return done_ >= point;
}

void CopyQueue::serve() {
  std::unique_lock lock(mutex_);
  for (uint64_t due_ns = 0;;) {
    const bool idle = waiting_.empty();
    added_.wait(lock, [&] { return stopping_ || !waiting_.empty(); });
    if (stopping_) return;
    const spw_copy copy = waiting_.front();
    lock.unlock();
    const uint64_t start_ns = host_.now_ns();
    copy_now(copy);
    if (bytes_per_second_ > 0 && copy.direction != SPW_COPY_WITHIN_DEVICE) {
      // From when the last was due, since a sleep ends late.
      due_ns = (idle || due_ns == 0 ? start_ns : due_ns) +
               static_cast<uint64_t>(1e9 * static_cast<double>(copy.rows * copy.row_bytes) /
                                     bytes_per_second_);
      std::this_thread::sleep_for(
          std::chrono::nanoseconds(due_ns - std::min(due_ns, host_.now_ns())));
    }
    host_.trace("link", "copy", start_ns, host_.now_ns());
    lock.lock();
    waiting_.pop_front();
    ++done_;
    advanced_.notify_all();
  }
}

}  // namespace cpu
