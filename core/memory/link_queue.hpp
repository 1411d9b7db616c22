// One device's copies of weights, in both directions, and the fences that order them with kernels.
#pragma once

#include "base/timeline.hpp"
#include "memory/fences.hpp"

namespace spillway {

class LinkQueue {
 public:
  // The kernel set puts its copies on that track of the timeline.
  LinkQueue(KernelSet& device, Timeline* timeline, std::string track)
      : device_(device), timeline_(timeline), track_(std::move(track)), end_(device) {}

  // Any thread. The copies follow all earlier ones, and the kernels up to `after_use`.
  Fence copy(std::span<const spw_copy> copies, Fence after_use = 0,
             const std::string& label = "copy") {
    const std::lock_guard lock(mutex_);
    uses_.await_in(SPW_QUEUE_COPY, after_use);
    for (const spw_copy& next : copies) {
      if (timeline_ != nullptr) timeline_->name_next(track_, label);
      device_.copy(SPW_QUEUE_COPY, next);
    }
    return copies_.add();
  }
  Fences& copies() { return copies_; }
  Fences& uses() { return uses_; }

  // Waits for both queues, even if one has failed. It allocates nothing, since memory may have run
  // out.
  void finish() {
    const std::lock_guard lock(mutex_);
    std::exception_ptr failure;
    for (const int32_t queue : {SPW_QUEUE_COPY, SPW_QUEUE_COMPUTE}) {
      try {
        end_.record(queue);
        end_.wait();
      } catch (const Failure&) {
        failure = std::current_exception();
      }
    }
    if (failure) std::rethrow_exception(failure);
  }

 private:
  KernelSet& device_;
  Timeline* timeline_;
  std::string track_;
  std::mutex mutex_;
  Fences copies_{device_, SPW_QUEUE_COPY};
  Fences uses_{device_, SPW_QUEUE_COMPUTE};
  Event end_;
};

}  // namespace spillway
