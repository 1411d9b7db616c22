#include "memory/device_budget.hpp"

#include "base/units.hpp"

namespace spillway {

uint64_t DeviceBudget::possible(const spw_device& now) const {
  return less(leased_ + now.free_bytes, now.margin_bytes);
}

// The CPU does not say what is free, and a GPU may count memory that it cannot give.
void DeviceBudget::lower_ceiling(uint64_t wanted) {
  refused_ = false;
  wanted = std::min(wanted, ceiling_);
  const uint64_t known = device_.is_cpu() ? wanted : possible(device_.describe());
  ceiling_ = known < wanted ? known : wanted / 16 * 15;
}

void DeviceBudget::follow_free_memory() {
  const spw_device now = device_.describe();
  if (now.free_bytes < now.margin_bytes / 8) ceiling_ = std::min(ceiling_, possible(now));
  if (now.free_bytes > 0 && less(possible(now), ceiling_) > now.margin_bytes) {
    ceiling_ = possible(now);
  }
}

void DeviceBudget::claim_for_draft(uint64_t bytes) {
  if (bytes <= draft_bytes_) return;
  draft_bytes_ = bytes;
  if (make_way) make_way();
}

void finish_all(Devices devices) {
  std::exception_ptr failure;
  for (Device* device : devices) {
    try {
      device->link.finish();
    } catch (const Failure&) {
      failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

void pin_for_all(Pages& pages, Devices devices) {
  for (Device* device : devices) pin_or_warn(pages, device->kernels);
}

}  // namespace spillway
