#include "state/ram_pages.hpp"

#include <algorithm>

#include "base/log.hpp"

namespace spillway {

RamPages::RamPages(Devices devices, DriveQueue& drive, const PageSource& source,
                   uint64_t block_bytes, Claim claim)
    : devices_(devices),
      drive_(drive),
      source_(source),
      block_bytes_(block_bytes),
      claim_(std::move(claim)) {}

uint64_t RamPages::block_footprint(const SlotPool& slots) const {
  return source_.footprint(slots.block_slots() * slots.slot_bytes());
}

bool RamPages::take(RamPage& page, uint64_t bytes) {
  if (!pools_.contains(bytes)) {
    const uint64_t block_slots = std::max<uint64_t>(block_bytes_ / bytes, 1);
    pools_.emplace(bytes, Pool{{bytes, block_slots, drive_, source_}});
  }
  auto& [slots, holders] = pools_.at(bytes);
  if (slots.free_count() == 0) {
    if (!has_room_for(block_footprint(slots))) return false;
    claim_(bytes_ + block_footprint(slots));
    slots.resize(slots.size() + slots.block_slots());
    holders.resize(slots.size());
    bytes_ += block_footprint(slots);
  }
  try {
    page.index = slots.take(0);
  } catch (const Failure& failure) {
    if (failure.status() != SPW_NO_MEMORY) throw;
    debug("{}", failure.what());
    slots.resize(slots.size() - slots.block_slots());
    bytes_ -= block_footprint(slots);
    limit_ = bytes_;
    return false;
  }
  page.pool = &slots;
  holders[page.index] = &page;
  return true;
}

void RamPages::give_back(RamPage& page) {
  if (!page) return;
  page.wait();
  page.transfer = {};
  pools_.at(page.pool->slot_bytes()).holders[page.index] = nullptr;
  std::exchange(page.pool, nullptr)->give_back(page.index);
}

bool RamPages::has_room_for(uint64_t bytes) {
  for (auto& entry : pools_) {
    if (bytes_ + bytes > limit_) free_spare_blocks(entry.second);
  }
  return bytes_ + bytes <= limit_;
}

void RamPages::free_spare_blocks(Pool& pool) {
  auto& [slots, holders] = pool;
  const uint64_t blocks = slots.free_count() / slots.block_slots();
  if (blocks == 0) return;
  const size_t kept = slots.size() - blocks * slots.block_slots();
  finish_all(devices_);
  for (size_t from = kept; from < slots.size(); ++from) {
    RamPage* const page = std::exchange(holders[from], nullptr);
    if (page == nullptr) continue;
    page->wait();
    page->index = slots.move_below(from, kept);
    holders[page->index] = page;
  }
  slots.resize(kept);
  holders.resize(kept);
  bytes_ -= blocks * block_footprint(slots);
}

}  // namespace spillway
