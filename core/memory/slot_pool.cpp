#include "memory/slot_pool.hpp"

#include <algorithm>
#include <cstring>

namespace spillway {

const std::shared_ptr<ReadBuffer>& SlotPool::block(uint32_t index) {
  auto& buffer = blocks_[index / block_slots_];
  if (!buffer) {
    const uint64_t slots = std::min(block_slots_, size() - index / block_slots_ * block_slots_);
    buffer = std::make_shared<ReadBuffer>(*drive_, slots * slot_bytes_, *pages_);
  }
  return buffer;
}

std::byte* SlotPool::address(uint32_t index) {
  return drive_ == nullptr ? base_ + index * slot_bytes_
                           : block(index)->data() + index % block_slots_ * slot_bytes_;
}

size_t SlotPool::free_count() {
  draining_.remove_if([&](uint32_t index) {
    Slot& slot = slots_[index];
    if (slot.read && !DriveQueue::quiet(slot.read)) return false;
    slot.read.reset();
    free_.push_back(index);
    return true;
  });
  return free_.size();
}

uint32_t SlotPool::take(uint32_t owner) {
  const uint32_t index = free_.front();
  address(index);
  free_.pop_front();
  owners_[index] = owner;
  return index;
}

void SlotPool::give_back(uint32_t index) {
  owners_[index] = none;
  slots_[index].pinned = false;
  draining_.push_back(index);
}

size_t SlotPool::kept_at(size_t slots) const {
  return slots == size() ? slots : std::min(slots, size()) / block_slots_ * block_slots_;
}

uint32_t SlotPool::move_below(uint32_t from, size_t limit) {
  free_count();
  const auto found = std::ranges::find_if(free_, [&](uint32_t index) { return index < limit; });
  const uint32_t to = found != free_.end() ? *found : none;
  if (to != none) {
    if (drive_ != nullptr) {
      std::memcpy(address(to), address(from), slot_bytes_);
    } else {
      slots_[to].filled = device_->link.copy(
          std::array{make_copy(SPW_COPY_WITHIN_DEVICE, address(to), address(from), slot_bytes_)});
    }
    for (size_t part = 0; part < Parts().size(); ++part) {
      const std::byte* const old = slots_[from].parts[part];
      slots_[to].parts[part] = old != nullptr ? address(to) + (old - address(from)) : nullptr;
    }
    owners_[to] = owners_[from];
    free_.erase(found);
  }
  give_back(from);
  return to;
}

void SlotPool::resize(size_t slots) {
  const size_t kept = kept_at(slots);
  for (auto* list : {&free_, &draining_}) list->remove_if([&](uint32_t at) { return at >= kept; });
  for (const size_t count : {kept, slots}) {
    if (drive_ != nullptr) blocks_.resize(spw::divide_up(count, block_slots_));
    owners_.resize(count, none);
    slots_.resize(count, {.fenced = device_});
  }
  for (size_t index = kept; index < slots; ++index) free_.push_back(index);
}

}  // namespace spillway
