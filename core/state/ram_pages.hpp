// The pinned RAM that pages of cached state lie in: slots of each size, within one limit.
#pragma once

#include <map>

#include "memory/slot_pool.hpp"
#include "memory/work_queue.hpp"

namespace spillway {

// A place in RAM, or none. It may move to another slot while it has no transfer.
struct RamPage {
  RamPage() = default;
  RamPage(const RamPage&) = delete;
  RamPage& operator=(const RamPage&) = delete;

  explicit operator bool() const { return pool != nullptr; }
  std::byte* data() const { return pool->address(index); }
  Slot& slot() const { return (*pool)[index]; }
  void wait() const {
    if (transfer.valid()) transfer.wait();
  }

  SlotPool* pool = nullptr;
  uint32_t index = 0;
  std::shared_future<void> transfer;  // from or to the drive
};

class RamPages {
 public:
  // Told the new size before it grows.
  using Claim = std::function<void(uint64_t bytes)>;
  // RAM is taken in blocks of about `block_bytes`, or of one page.
  RamPages(Devices devices, DriveQueue& drive, const PageSource& source, uint64_t block_bytes,
           Claim claim);

  Devices devices() const { return devices_; }
  uint64_t bytes() const { return bytes_; }
  void set_limit(uint64_t bytes) { limit_ = bytes; }
  // Frees the blocks that it can do without. False if it is then still above its limit.
  bool shrink_to_limit() { return has_room_for(0); }

  // False if others must make way first.
  bool take(RamPage& page, uint64_t bytes);
  // Waits for its transfer.
  void give_back(RamPage& page);

 private:
  struct Pool {
    SlotPool slots;
    std::vector<RamPage*> holders;  // of each slot
  };

  uint64_t block_footprint(const SlotPool& slots) const;
  bool has_room_for(uint64_t bytes);
  void free_spare_blocks(Pool& pool);

  Devices devices_;
  DriveQueue& drive_;
  const PageSource& source_;
  uint64_t block_bytes_;
  Claim claim_;
  std::map<uint64_t, Pool> pools_;  // by the bytes of a slot
  uint64_t bytes_ = 0;
  uint64_t limit_ = 0;
};

}  // namespace spillway
