// Reference-counted pages of what sequences remember, in regions only as large as they need.
#pragma once

#include <deque>
#include <set>
#include <utility>
#include <vector>

#include "memory/device_budget.hpp"
#include "plan/kv_shape.hpp"

namespace spillway {

class PagePool;

// Holds a page, and so does each copy of it. Its place in the region may change between passes.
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
  std::byte* address() const;  // on the device
  bool shared() const;
  int32_t place() const;
  // In the compute queue.
  void copy_slots(uint64_t to_slot, const Page& from, uint64_t from_slot, uint64_t count) const;

 private:
  friend class PagePool;
  Page(PagePool& pool, uint32_t id) : pool_(&pool), id_(id) {}

  PagePool* pool_ = nullptr;
  uint32_t id_ = 0;
};

class PagePool {
 public:
  PagePool(Device& device, const PageShape& shape, uint64_t most_bytes);

  uint64_t used() const { return entries_.size() - free_ids_.size(); }
  uint64_t backed() const { return owners_.size(); }
  // Moves the pages that lie beyond a smaller size. Only while the device is idle.
  void resize(uint64_t pages);
  // There must be a backed page that is not used.
  Page allocate();
  spw_operand operand(uint64_t offset, int32_t type, uint64_t columns) const;

 private:
  friend class Page;
  struct Entry {
    uint32_t place = 0;
    uint32_t holders = 0;
  };

  std::byte* address(uint32_t place) const { return region_.data() + place * shape_.bytes(); }
  uint32_t take_place(uint32_t owner);

  KernelSet& device_;
  PageShape shape_;
  uint64_t most_pages_;
  Lease region_;
  std::vector<Entry> entries_;
  std::vector<uint32_t> free_ids_;
  std::vector<uint32_t> owners_;  // of each place that is not free
  std::set<uint32_t> free_places_;
};

class KvCache {
 public:
  KvCache(Device& device, const KvShape& shape, uint64_t most_bytes);

  const KvShape& shape() const { return shape_; }
  PagePool& pool(StateKind kind) { return pools_[static_cast<size_t>(kind)]; }
  const PagePool& pool(StateKind kind) const { return pools_[static_cast<size_t>(kind)]; }
  PageCounts used() const { return count(&PagePool::used); }
  PageCounts backed() const { return count(&PagePool::backed); }

 private:
  PageCounts count(uint64_t (PagePool::*pages)() const) const;

  const KvShape& shape_;
  std::deque<PagePool> pools_;
};

}  // namespace spillway
