#include "memory/work_queue.hpp"

namespace spillway {

WorkQueue::WorkQueue(size_t threads) {
  while (threads_.size() < threads) {
    threads_.emplace_back([this](const std::stop_token& stop) { serve(stop); });
  }
}

std::shared_future<void> WorkQueue::submit(std::function<void()> job) {
  const std::lock_guard lock(mutex_);
  submitted_.notify_one();
  return jobs_.emplace_back(std::move(job)).get_future();
}

void WorkQueue::serve(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (submitted_.wait(lock, stop, [&] { return !jobs_.empty(); })) {
    std::packaged_task<void()> job = std::move(jobs_.front());
    jobs_.pop_front();
    lock.unlock();
    job();
    lock.lock();
  }
}

}  // namespace spillway
