#include "state/kv_cache.hpp"

#include <algorithm>
#include <cstring>

namespace spillway {

namespace {

constexpr uint64_t zero_bytes = 64 * KiB;
// A layer's part of all the pages in a block crosses the link in one copy.
constexpr uint64_t overflow_block_bytes = 256 * MiB;

}  // namespace

Fence copy_between_kernels(LinkQueue& link, const spw_copy& copy) {
  const Fence copied = link.copy({&copy, 1}, link.uses().add(), "cached state");
  link.copies().await_in(SPW_QUEUE_COMPUTE, copied);
  return copied;
}

Page::Page(const Page& other) : pool_(other.pool_), id_(other.id_) {
  if (pool_ != nullptr) ++pool_->entries_[id_].holders;
}

Page::~Page() {
  if (pool_ != nullptr && --pool_->entries_[id_].holders == 0) pool_->release(id_);
}

bool Page::shared() const { return pool_->entries_[id_].holders > 1; }
bool Page::in_ram() const { return pool_->entries_[id_].in_ram; }
int32_t Page::place() const { return static_cast<int32_t>(pool_->entries_[id_].place); }
std::byte* Page::address() const { return pool_->address_of(pool_->entries_[id_]); }

void Page::fetch() const {
  if (in_ram()) {
    pool_->free_a_place();
    pool_->move_to_device(id_);
  }
  pool_->entries_[id_].fetched = ++pool_->clock_;
}

void Page::copy_slots(uint64_t to_slot, const Page& from, uint64_t from_slot,
                      uint64_t count) const {
  fetch();
  for (const auto& [offset, parts, slot_bytes] : pool_->shape_.runs) {
    const uint64_t part_bytes = pool_->shape_.slots * slot_bytes;
    pool_->device_.kernels.copy(
        SPW_QUEUE_COMPUTE, make_copy(from.in_ram() ? SPW_COPY_TO_DEVICE : SPW_COPY_WITHIN_DEVICE,
                                     address() + offset + to_slot * slot_bytes,
                                     from.address() + offset + from_slot * slot_bytes,
                                     count * slot_bytes, parts, part_bytes, part_bytes));
  }
}

PagePool::PagePool(Device& device, const PageShape& shape, const KvCacheOptions& options)
    : device_(device),
      shape_(shape),
      most_pages_(shape.bytes() > 0
                      ? std::min(options.most_device_bytes / shape.bytes(), most_pool_pages)
                      : 0),
      region_(device, most_pages_ * shape.bytes()),
      overflow_(device.kernels, options.ram, shape.bytes(),
                std::max<uint64_t>(
                    std::min(overflow_block_bytes / (shape.bytes() + 1), most_pages_ / 4), 1)) {
  if (!options.clears_pages || most_pages_ == 0) return;
  std::fill_n(zeros_.emplace(zero_bytes).data(), zero_bytes, std::byte{0});
  zeros_->pin(device.kernels);
}

void PagePool::release(uint32_t id) {
  const Entry& entry = entries_[id];
  if (entry.in_ram) {
    overflow_.give_back(entry.place);
  } else {
    (actor_ != nullptr ? freed_in_span_[actor_] : free_places_).insert(entry.place);
  }
  free_ids_.push_back(id);
}

void PagePool::end_span() {
  for (auto& [sequence, places] : freed_in_span_) free_places_.merge(places);
  freed_in_span_.clear();
  actor_ = nullptr;
}

// In each move the books are settled first, so that they hold even if the copy fails.
void PagePool::move_to_device(uint32_t id) {
  const Entry from = entries_[id];
  const uint32_t place = free_places_.extract(free_places_.begin()).value();
  owners_[place] = id;
  entries_[id].place = place;
  entries_[id].in_ram = false;
  if (from.in_ram) {
    overflow_.give_back(from.place);
    copy_between_kernels(device_.link, make_copy(SPW_COPY_TO_DEVICE, address(place),
                                                 address_of(from), shape_.bytes()));
  } else {
    free_places_.insert(from.place);
    device_.kernels.copy(SPW_QUEUE_COMPUTE, make_copy(SPW_COPY_WITHIN_DEVICE, address(place),
                                                      address_of(from), shape_.bytes()));
  }
}

void PagePool::move_to_ram(uint32_t id) {
  Entry& entry = entries_[id];
  const uint32_t from = std::exchange(entry.place, overflow_.take(id));
  entry.in_ram = true;
  free_places_.insert(from);
  copy_between_kernels(
      device_.link, make_copy(SPW_COPY_TO_HOST, address_of(entry), address(from), shape_.bytes()));
}

// The page that was written longest ago makes way.
void PagePool::free_a_place() {
  if (!free_places_.empty()) return;
  if (owners_.empty()) fail("the KV cache has no free page.");
  move_to_ram(std::ranges::min(owners_, {}, [&](uint32_t id) { return entries_[id].fetched; }));
}

void PagePool::shrink_device(uint64_t pages) {
  for (; backed() > pages; owners_.pop_back()) {
    const auto last = static_cast<uint32_t>(backed() - 1);
    if (free_places_.erase(last) > 0) continue;
    if (!free_places_.empty() && *free_places_.begin() < pages) {
      move_to_device(owners_[last]);
    } else {
      move_to_ram(owners_[last]);
    }
    free_places_.erase(last);
  }
}

void PagePool::shrink_overflow(uint64_t pages) {
  if (overflow_.size() <= pages) return;
  device_.link.finish();
  for (auto place = static_cast<uint32_t>(pages); place < overflow_.size(); ++place) {
    const uint32_t id = overflow_.owner(place);
    if (id == Overflow::none) continue;
    if (!free_places_.empty()) {
      move_to_device(id);
      continue;
    }
    entries_[id].place = overflow_.take(id);
    std::memcpy(address_of(entries_[id]), overflow_.address(place), shape_.bytes());
    overflow_.give_back(place);
  }
  device_.link.finish();
  overflow_.resize(pages);
}

void PagePool::resize(uint64_t pages, uint64_t ring_pages, uint64_t ram_pages) {
  const uint64_t bytes = (pages + ring_pages) * shape_.bytes();
  region_.resize(std::max(bytes, region_.size()));
  overflow_.resize(std::max(ram_pages, overflow_.size()));
  for (uint64_t place = backed(); place < pages; ++place) free_places_.insert(place);
  owners_.resize(std::max(pages, backed()));
  if (pages < backed()) {
    shrink_device(pages);
    device_.kernels.finish(SPW_QUEUE_COMPUTE);
  }
  shrink_overflow(ram_pages);
  region_.resize(bytes);
  ring_pages_ = ring_pages;
}

void PagePool::free_spare_ram() {
  if (!overflow_.has_empty_block()) return;
  device_.link.finish();
  overflow_.free_empty_blocks();
}

Page PagePool::allocate_at(std::set<uint32_t>& places) {
  if (free_ids_.empty()) {
    free_ids_.push_back(entries_.size());
    entries_.emplace_back();
  }
  const uint32_t id = free_ids_.back();
  entries_[id] = {places.extract(places.begin()).value(), 1, false, ++clock_};
  owners_[entries_[id].place] = id;
  free_ids_.pop_back();
  return {*this, id};
}

Page PagePool::allocate_to_fill() {
  free_a_place();
  return allocate_at(free_places_);
}

Page PagePool::allocate() {
  const auto own = freed_in_span_.find(actor_);
  if (own != freed_in_span_.end() && !own->second.empty()) return allocate_at(own->second);
  Page page = allocate_to_fill();
  if (zeros_) clear(page);
  return page;
}

// A kernel set can only copy, so each copy doubles the zeros.
void PagePool::clear(const Page& page) {
  std::byte* const start = page.address();
  const uint64_t bytes = shape_.bytes();
  device_.kernels.copy(SPW_QUEUE_COMPUTE, make_copy(SPW_COPY_TO_DEVICE, start, zeros_->data(),
                                                    std::min(bytes, zero_bytes)));
  for (uint64_t done = zero_bytes; done < bytes; done *= 2) {
    device_.kernels.copy(SPW_QUEUE_COMPUTE, make_copy(SPW_COPY_WITHIN_DEVICE, start + done, start,
                                                      std::min(done, bytes - done)));
  }
}

spw_operand PagePool::operand(uint64_t offset, int32_t type, uint64_t columns) const {
  return {region_.data() + offset, most_pages_, columns, shape_.bytes(), type};
}

KvCache::KvCache(Device& device, const KvShape& shape, const KvCacheOptions& options)
    : shape_(shape) {
  for (const StateKind kind : all_state_kinds) {
    pools_.emplace_back(device, shape.pages[kind], options);
  }
}

KvLayout KvCache::layout() const {
  const PagePool& full = pool(StateKind::full);
  return {count(&PagePool::backed), full.ring_pages(), full.overflow().size()};
}

void KvCache::resize(StateKind kind, const KvLayout& layout) {
  const bool overflows = kind == StateKind::full;
  pool(kind).resize(layout.device[kind], overflows ? layout.ring : 0, overflows ? layout.ram : 0);
}

void KvCache::act_in_span_for(const void* sequence) {
  for (PagePool& each : pools_) each.act_in_span_for(sequence);
}

void KvCache::end_span() {
  for (PagePool& each : pools_) each.end_span();
}

PageCounts KvCache::count(uint64_t (PagePool::*pages)() const) const {
  PageCounts counts;
  for (const StateKind kind : all_state_kinds) counts[kind] = (pool(kind).*pages)();
  return counts;
}

}  // namespace spillway
