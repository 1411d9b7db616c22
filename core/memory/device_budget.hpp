// All resizing of one device's memory. Weights, cached state and workspaces hold leases on it.
#pragma once

#include <functional>

#include "memory/link_queue.hpp"
#include "plugin/pages.hpp"

namespace spillway {

class DeviceBudget {
 public:
  explicit DeviceBudget(KernelSet& device) : device_(device) {}

  uint64_t leased() const { return leased_; }
  // The most that may be leased, as far as other programs have taken memory since it was planned.
  uint64_t ceiling() const { return ceiling_; }
  // Whether it was this device that an allocation has failed on.
  bool refused() const { return refused_; }
  // After an allocation has failed, on the way to leases of `wanted` bytes in all.
  void lower_ceiling(uint64_t wanted);
  void forget_ceiling() { ceiling_ = UINT64_MAX; }
  // Keeps a margin free for the driver, and takes back what other programs have returned.
  void follow_free_memory();

  // A draft model's share, which the main model's weights make way for. It only grows, so that the
  // two do not trade tiles back and forth.
  uint64_t draft_bytes() const { return draft_bytes_; }
  void claim_for_draft(uint64_t bytes);
  void release_draft() { draft_bytes_ = 0; }
  std::function<void()> make_way;
  // Set by a draft that can do without its share, which it then releases unless it is running.
  std::function<void()> dismiss_draft;

 private:
  friend class Lease;
  uint64_t possible(const spw_device& now) const;

  KernelSet& device_;
  uint64_t leased_ = 0;
  bool refused_ = false;
  uint64_t ceiling_ = UINT64_MAX;
  uint64_t draft_bytes_ = 0;
};

// A kernel set, with the transport's parts that each device has.
struct Device {
  explicit Device(const Plugin& plugin, Timeline* timeline = nullptr,
                  const std::string& track_suffix = "")
      : kernels(plugin), link(kernels, timeline, "link" + track_suffix) {}

  KernelSet kernels;
  LinkQueue link;
  DeviceBudget budget{kernels};
};

// The main device first.
using Devices = std::span<Device* const>;

// Waits for every queue of each, even if some have failed.
void finish_all(Devices devices);
void pin_for_all(Pages& pages, Devices devices);

// A region that counts against its device's budget.
class Lease : private Region {
 public:
  Lease(Device& device, uint64_t most_bytes)
      : Region(device.kernels, most_bytes), budget_(device.budget) {}
  ~Lease() { budget_.leased_ -= size(); }

  using Region::data;
  using Region::size;
  void resize(uint64_t bytes) {
    const uint64_t before = size();
    budget_.refused_ = true;
    Region::resize(bytes);
    budget_.refused_ = false;
    budget_.leased_ += bytes - before;
  }
  void shrink_to(uint64_t bytes) { resize(std::min(bytes, size())); }

 private:
  DeviceBudget& budget_;
};

}  // namespace spillway
