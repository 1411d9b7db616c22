#include "state/kv_cache.hpp"

#include <algorithm>

namespace spillway {

Page::Page(const Page& other) : pool_(other.pool_), id_(other.id_) {
  if (pool_ != nullptr) ++pool_->entries_[id_].holders;
}

Page::~Page() {
  if (pool_ == nullptr || --pool_->entries_[id_].holders > 0) return;
  pool_->free_places_.insert(place());
  pool_->free_ids_.push_back(id_);
}

std::byte* Page::address() const { return pool_->address(place()); }
bool Page::shared() const { return pool_->entries_[id_].holders > 1; }
int32_t Page::place() const { return static_cast<int32_t>(pool_->entries_[id_].place); }

void Page::copy_slots(uint64_t to_slot, const Page& from, uint64_t from_slot,
                      uint64_t count) const {
  for (const auto& [offset, parts, slot_bytes] : pool_->shape_.runs) {
    const uint64_t part_bytes = pool_->shape_.slots * slot_bytes;
    pool_->device_.copy(
        SPW_QUEUE_COMPUTE,
        make_copy(SPW_COPY_WITHIN_DEVICE, pool_->address(place()) + offset + to_slot * slot_bytes,
                  pool_->address(from.place()) + offset + from_slot * slot_bytes,
                  count * slot_bytes, parts, part_bytes, part_bytes));
  }
}

PagePool::PagePool(Device& device, const PageShape& shape, uint64_t most_bytes)
    : device_(device.kernels),
      shape_(shape),
      most_pages_(shape.bytes() > 0 ? std::min(most_bytes / shape.bytes(), most_pool_pages) : 0),
      region_(device, most_pages_ * shape.bytes()) {}

void PagePool::resize(uint64_t pages) {
  if (pages < backed()) {
    // The books are settled first, so that they hold even if a copy fails.
    std::vector<spw_copy> moves;
    for (auto place = static_cast<uint32_t>(pages); place < backed(); ++place) {
      if (free_places_.erase(place) > 0) continue;
      Entry& entry = entries_[owners_[place]];
      entry.place = take_place(owners_[place]);
      moves.push_back(
          make_copy(SPW_COPY_WITHIN_DEVICE, address(entry.place), address(place), shape_.bytes()));
    }
    owners_.resize(pages);
    for (const spw_copy& move : moves) device_.copy(SPW_QUEUE_COMPUTE, move);
    device_.finish(SPW_QUEUE_COMPUTE);
  }
  region_.resize(pages * shape_.bytes());
  for (uint64_t place = backed(); place < pages; ++place) free_places_.insert(place);
  owners_.resize(pages);
}

uint32_t PagePool::take_place(uint32_t owner) {
  if (free_places_.empty()) fail("the KV cache has no free page.");
  const uint32_t place = free_places_.extract(free_places_.begin()).value();
  owners_[place] = owner;
  return place;
}

Page PagePool::allocate() {
  if (free_ids_.empty()) {
    free_ids_.push_back(entries_.size());
    entries_.emplace_back();
  }
  const uint32_t id = free_ids_.back();
  entries_[id] = {take_place(id), 1};
  free_ids_.pop_back();
  return {*this, id};
}

spw_operand PagePool::operand(uint64_t offset, int32_t type, uint64_t columns) const {
  return {region_.data() + offset, most_pages_, columns, shape_.bytes(), type};
}

KvCache::KvCache(Device& device, const KvShape& shape, uint64_t most_bytes) : shape_(shape) {
  for (const StateKind kind : all_state_kinds) {
    pools_.emplace_back(device, shape.pages[kind], most_bytes);
  }
}

PageCounts KvCache::count(uint64_t (PagePool::*pages)() const) const {
  PageCounts counts;
  for (const StateKind kind : all_state_kinds) counts[kind] = (pool(kind).*pages)();
  return counts;
}

}  // namespace spillway
