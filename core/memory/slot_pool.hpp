// Places of one size, in one tier, that weights take turns in.
#pragma once

#include "memory/device_budget.hpp"
#include "memory/drive_queue.hpp"

namespace spillway {

// Where the up to three parts of a weight lie.
using Parts = std::array<std::byte*, 3>;

// Free without an owner, filling until its read is done, then ready, and in use while pinned.
struct Slot {
  Parts parts{};
  DriveQueue::Ticket read;   // if any. A copy that waits for it is queued before it is done
  Device* fenced = nullptr;  // whose queues the next three are points in
  Fence filled = 0;          // by a copy
  Fence copied = 0;          // the last copy into it or out of it
  Fence used = 0;            // the last kernel that read it
  bool pinned = false;

  bool ready() const { return !read || DriveQueue::done(read); }
  bool failed() const { return read && DriveQueue::failed(read); }
  bool reached(Fence copy, bool block = false) const {
    return copy == 0 || fenced->link.copies().reached(copy, block);
  }
  // No queue can wait for another device's, so this thread does, before that device copies.
  bool is_busy_beside(const Device& device) const { return fenced != &device && !reached(copied); }
  void hand_to(Device& device) {
    if (fenced == &device) return;
    reached(copied, true);
    filled = copied = 0;
    fenced = &device;
  }
};

class SlotPool {
 public:
  static constexpr uint32_t none = UINT32_MAX;

  // In the device's memory from `base` on, which the caller keeps backed.
  SlotPool(Device& device, uint64_t slot_bytes, std::byte* base)
      : device_(&device), slot_bytes_(slot_bytes), base_(base) {}
  // In RAM, which is taken a block of slots at a time as they are first used.
  SlotPool(uint64_t slot_bytes, uint64_t block_slots, DriveQueue& drive, const PageSource& pages)
      : slot_bytes_(slot_bytes), block_slots_(block_slots), drive_(&drive), pages_(&pages) {}

  Device& device() const { return *device_; }  // not in RAM
  uint64_t slot_bytes() const { return slot_bytes_; }
  uint64_t block_slots() const { return block_slots_; }
  size_t size() const { return owners_.size(); }
  std::span<const uint32_t> owners() const { return owners_; }
  Slot& operator[](uint32_t index) { return slots_[index]; }
  std::byte* address(uint32_t index);
  const std::shared_ptr<ReadBuffer>& block(uint32_t index);  // only in RAM

  // Not those that a cancelled read may still write to.
  size_t free_count();
  // The one that has been free for longest. There must be one.
  uint32_t take(uint32_t owner);
  const Slot& next_to_take() const { return slots_[free_.front()]; }
  void give_back(uint32_t index);

  // How many slots keep their contents through `resize`, since a block goes whole.
  size_t kept_at(size_t slots) const;
  // Moves a slot's contents into a free one below `limit`, and returns that, or `none`.
  uint32_t move_below(uint32_t from, size_t limit);
  // The others are free, and no queued work touches any slot.
  void resize(size_t slots);

 private:
  Device* device_ = nullptr;
  uint64_t slot_bytes_;
  std::byte* base_ = nullptr;
  uint64_t block_slots_ = 1;
  DriveQueue* drive_ = nullptr;
  const PageSource* pages_ = nullptr;
  std::vector<std::shared_ptr<ReadBuffer>> blocks_;
  std::vector<uint32_t> owners_;
  std::vector<Slot> slots_;
  std::list<uint32_t> free_;
  std::list<uint32_t> draining_;
};

}  // namespace spillway
