// Reference-counted pages of what sequences remember, in regions only as large as they need.
#pragma once

#include <deque>
#include <map>
#include <utility>

#include "memory/device_budget.hpp"
#include "plan/kv_layout.hpp"
#include "state/overflow.hpp"

namespace spillway {

class PagePool;

// Holds a page, and so does each copy of it. Its place may change between passes, and whenever a
// pool that overflows gives out or fetches another page.
class Page {
 public:
  Page() = default;
  Page(const Page& other);
  Page(Page&& other) noexcept : pool_(std::exchange(other.pool_, nullptr)), id_(other.id_) {}
  Page& operator=(Page other) noexcept {
    std::swap(pool_, other.pool_);
    std::swap(id_, other.id_);
    return *this;
  }
  ~Page();

  explicit operator bool() const { return pool_ != nullptr; }
  bool shared() const;
  // The next two are in the pool's overflow if this is so, and otherwise on the device.
  bool in_ram() const;
  int32_t place() const;
  std::byte* address() const;

  // Brings it to the device, where it is then the last to make way. Only such a page is written.
  void fetch() const;
  // In the compute queue.
  void copy_slots(uint64_t to_slot, const Page& from, uint64_t from_slot, uint64_t count) const;

 private:
  friend class PagePool;
  Page(PagePool& pool, uint32_t id) : pool_(&pool), id_(id) {}

  PagePool* pool_ = nullptr;
  uint32_t id_ = 0;
};

struct KvCacheOptions {
  uint64_t most_device_bytes = 0;
  PageSource ram;
  // Pages start as zeros, so that none that is stored has anything of an earlier owner's.
  bool clears_pages = false;
};

class PagePool {
 public:
  PagePool(Device& device, const PageShape& shape, const KvCacheOptions& options);

  Device& device() const { return device_; }
  uint64_t used() const { return entries_.size() - free_ids_.size(); }
  uint64_t backed() const { return owners_.size(); }  // on the device, before the ring
  uint64_t ring_pages() const { return ring_pages_; }
  const Overflow& overflow() const { return overflow_; }
  std::byte* address(uint64_t place) const { return region_.data() + place * shape_.bytes(); }
  spw_operand operand(uint64_t offset, int32_t type, uint64_t columns) const;

  // Moves the pages that lie beyond a smaller size. Only while the device is idle.
  void resize(uint64_t pages, uint64_t ring_pages = 0, uint64_t ram_pages = 0);
  void free_spare_ram();
  // On the device. There must be a place that is not used, there or in RAM.
  Page allocate();
  // The same, for a caller that overwrites all of it.
  Page allocate_to_fill();

  // In a span, a page that a sequence lets go of has yet to be read by its earlier chunks. So it
  // cannot be cleared, and goes to no other sequence until the span ends.
  void act_in_span_for(const void* sequence) { actor_ = sequence; }
  void end_span();

 private:
  friend class Page;
  struct Entry {
    uint32_t place = 0;
    uint32_t holders = 0;
    bool in_ram = false;
    uint64_t fetched = 0;
  };

  std::byte* address_of(const Entry& entry) const {
    return entry.in_ram ? overflow_.address(entry.place) : address(entry.place);
  }
  void release(uint32_t id);
  Page allocate_at(std::set<uint32_t>& places);
  void free_a_place();
  void move_to_device(uint32_t id);
  void move_to_ram(uint32_t id);
  void shrink_device(uint64_t pages);
  void shrink_overflow(uint64_t pages);
  void clear(const Page& page);

  Device& device_;
  PageShape shape_;
  uint64_t most_pages_;
  Lease region_;
  uint64_t ring_pages_ = 0;
  Overflow overflow_;
  std::optional<Pages> zeros_;
  std::vector<Entry> entries_;
  std::vector<uint32_t> free_ids_;
  std::vector<uint32_t> owners_;  // of each place on the device that is not free
  std::set<uint32_t> free_places_;
  uint64_t clock_ = 0;
  const void* actor_ = nullptr;
  std::map<const void*, std::set<uint32_t>> freed_in_span_;
};

class KvCache {
 public:
  KvCache(Device& device, const KvShape& shape, const KvCacheOptions& options);

  const KvShape& shape() const { return shape_; }
  PagePool& pool(StateKind kind) { return pools_[static_cast<size_t>(kind)]; }
  const PagePool& pool(StateKind kind) const { return pools_[static_cast<size_t>(kind)]; }
  PageCounts used() const { return count(&PagePool::used); }
  KvLayout layout() const;
  void resize(StateKind kind, const KvLayout& layout);

  // See PagePool.
  void act_in_span_for(const void* sequence);
  void end_span();

 private:
  PageCounts count(uint64_t (PagePool::*pages)() const) const;

  const KvShape& shape_;
  std::deque<PagePool> pools_;
};

// Over the link. It follows the kernels so far, and later ones follow it. So the page on the device
// may be written, moved or freed at once.
Fence copy_between_kernels(LinkQueue& link, const spw_copy& copy);

}  // namespace spillway
