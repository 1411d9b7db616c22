// Reference-counted pages of keys and values, in a region that is only as large as they need.
#pragma once

#include <set>
#include <vector>

#include "host/kernel_set.hpp"
#include "model/model.hpp"

namespace spillway {

// A page holds SPW_PAGE_SLOTS tokens for every attention step: [step][slot].
struct KvShape {
  int32_t type = 0;
  uint64_t steps = 0;
  uint64_t slot_bytes = 0;

  uint64_t token_bytes() const { return steps * slot_bytes; }
  uint64_t page_size() const { return token_bytes() * SPW_PAGE_SLOTS; }
};

KvShape kv_shape(const Model& model, int32_t type);

inline uint64_t pages_for(uint64_t slots) { return spw::divide_up(slots, SPW_PAGE_SLOTS); }

// Names a page for as long as it is held. Its place in the region may change between passes.
using PageId = uint32_t;

class KvCache {
 public:
  KvCache(KernelSet& device, KvShape shape, uint64_t most_pages);

  const KvShape& shape() const { return shape_; }
  uint64_t most_pages() const { return most_pages_; }
  uint64_t used_pages() const { return pages_.size() - free_ids_.size(); }
  uint64_t backed_pages() const { return owners_.size(); }
  // Moves the pages that lie beyond a smaller size. Only while the device is idle.
  void resize(uint64_t pages);

  // There must be a backed page that is not used.
  PageId allocate();
  void share(PageId page) { ++pages_[page].holders; }
  void release(PageId page);
  bool shared(PageId page) const { return pages_[page].holders > 1; }
  int32_t place(PageId page) const { return static_cast<int32_t>(pages_[page].place); }

  // In the compute queue.
  void copy_slots(PageId to, uint64_t to_slot, PageId from, uint64_t from_slot, uint64_t count);

  spw_operand operand(uint64_t step) const;

 private:
  struct Page {
    uint32_t place = 0;
    uint32_t holders = 0;
  };

  std::byte* address(uint32_t place) const { return region_.data() + place * shape_.page_size(); }
  uint32_t take_place(PageId owner);

  KernelSet& device_;
  KvShape shape_;
  uint64_t most_pages_;
  Region region_;
  std::vector<Page> pages_;
  std::vector<PageId> free_ids_;
  std::vector<PageId> owners_;  // of each place that is not free
  std::set<uint32_t> free_places_;
};

}  // namespace spillway
