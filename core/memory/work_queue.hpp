#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <thread>
#include <vector>

namespace spillway {

// Jobs that start in order, on threads of their own. All of them run before it is destroyed.
class WorkQueue {
 public:
  explicit WorkQueue(size_t threads);

  std::shared_future<void> submit(std::function<void()> job);

 private:
  void serve(const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable_any submitted_;
  std::deque<std::packaged_task<void()>> jobs_;
  std::vector<std::jthread> threads_;
};

inline bool is_pending(const std::shared_future<void>& job) {
  return job.valid() && job.wait_for(std::chrono::seconds(0)) != std::future_status::ready;
}

}  // namespace spillway
