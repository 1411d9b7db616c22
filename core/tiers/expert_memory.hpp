// The slots of the expert caches, and the reads and copies that fill them.
#pragma once

#include <deque>
#include <memory>

#include "tiers/marks.hpp"
#include "tiers/planner.hpp"

namespace spillway {

class ExpertMemory {
 public:
  struct Slot {
    uint32_t pool = 0;
    uint32_t index = 0;
  };
  using Parts = std::array<const std::byte*, 3>;

  ExpertMemory(const ExpertPools& pools, KernelSet& device, Storage& storage, PageSource pages);
  ~ExpertMemory();

  // Waits until no queued work touches a slot.
  void finish();
  // Only after `finish`. Returns how many slots keep their contents. A slot in RAM takes no memory
  // until it is first read into.
  uint64_t resize(Tier tier, size_t pool_index, uint64_t slots);
  // Pinning is many times faster when this many slots are first filled at once.
  uint64_t chunk_slots(size_t pool) const { return pools_[pool].chunk_slots; }

  Parts parts(Tier tier, Slot slot, const ExpertLayer& layer, ExpertId id) const;

  // Reads are collected, and carried out together by `read_all`.
  void begin_reads();
  void add_read(Slot to, const ExpertLayer& layer, ExpertId id);
  void read_all();

  // In the copy queue, once the work that uses `to` is done.
  void copy(Slot to, Slot from, const ExpertLayer& layer, ExpertId id);
  uint64_t copies_under_way() { return copies_.unreached(); }
  // Around work in the compute queue that reads these slots of the device.
  void begin_use(std::span<const Slot> slots);
  void end_use(std::span<const Slot> slots);

 private:
  // Slots in RAM are allocated and pinned several at a time, to waste little of a huge page.
  struct Chunk {
    Chunk(uint64_t bytes, const PageSource& source, Storage& storage)
        : pages(bytes, source), registration(storage, pages.data(), pages.size()) {}
    Pages pages;
    StorageRegistration registration;
    bool pinned = false;
  };
  struct DeviceSlot {
    uint64_t filled = 0;  // a mark of the copy queue
    uint64_t used = 0;    // and one of the compute queue
  };
  struct Pool {
    Pool(KernelSet& device, const ExpertPool& size);
    TierBytes slot_bytes;
    uint64_t chunk_slots;
    Region region;
    std::vector<DeviceSlot> device_slots;
    std::vector<std::unique_ptr<Chunk>> chunks;
    std::vector<uint64_t> last_copies;  // out of each slot in RAM
  };

  std::byte* address(Tier tier, Slot slot) const;
  uint64_t landing_offset(const ExpertLayer& layer, size_t part) const;

  KernelSet& device_;
  Storage& storage_;
  PageSource page_source_;
  std::deque<Pool> pools_;
  Marks copies_;
  Marks uses_;
  std::vector<Extent> reads_;
  std::vector<std::byte*> landings_;
  std::vector<Chunk*> landing_chunks_;
};

}  // namespace spillway
