// The copy queue: a thread that starts with the first copy.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "spillway/kernels.h"
#include "spillway/plugin.hpp"

namespace cpu {

void copy_now(const spw_copy& copy);

// A point in the queue is the number of copies that came before it.
class CopyQueue {
 public:
  // Copies go no faster than a link of that speed would carry them, unless it is 0.
  CopyQueue(spw::Host host, double bytes_per_second)
      : host_(host), bytes_per_second_(bytes_per_second) {}
  ~CopyQueue();

  void add(const spw_copy& copy);
  uint64_t end();
  bool reached(uint64_t point, bool block);

 private:
  void serve();

  spw::Host host_;
  double bytes_per_second_;
  std::mutex mutex_;
  std::condition_variable added_;
  std::condition_variable advanced_;
  std::deque<spw_copy> waiting_;  // with the one under way
  uint64_t done_ = 0;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace cpu
