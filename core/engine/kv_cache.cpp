#include "engine/kv_cache.hpp"

#include <algorithm>

namespace spillway {

KvShape kv_shape(const Model& model, int32_t type) {
  KvShape shape{.type = type};
  for (const Block& block : model.blocks) {
    for (const Step& step : block.steps) {
      const auto* attention = std::get_if<Attention>(&step);
      if (attention == nullptr) continue;
      ++shape.steps;
      shape.slot_bytes = std::max(
          shape.slot_bytes, spw_kv_slot_bytes(type, attention->kv_heads, attention->head_size));
    }
  }
  return shape;
}

KvCache::KvCache(KernelSet& device, KvShape shape, uint64_t most_pages)
    : device_(device),
      shape_(shape),
      most_pages_(most_pages),
      region_(device, most_pages * shape.page_size()) {}

void KvCache::resize(uint64_t pages) {
  if (pages < backed_pages()) {
    for (auto place = static_cast<uint32_t>(pages); place < backed_pages(); ++place) {
      if (free_places_.erase(place) > 0) continue;
      Page& page = pages_[owners_[place]];
      page.place = take_place(owners_[place]);
      if (shape_.steps == 0) continue;
      device_.copy(SPW_QUEUE_COMPUTE, make_copy(SPW_COPY_WITHIN_DEVICE, address(page.place),
                                                address(place), shape_.page_size()));
    }
    owners_.resize(pages);
    device_.finish(SPW_QUEUE_COMPUTE);
  }
  region_.resize(pages * shape_.page_size());
  for (uint64_t place = backed_pages(); place < pages; ++place) free_places_.insert(place);
  owners_.resize(pages);
}

uint32_t KvCache::take_place(PageId owner) {
  if (free_places_.empty()) fail("the KV cache has no free page.");
  const uint32_t place = free_places_.extract(free_places_.begin()).value();
  owners_[place] = owner;
  return place;
}

PageId KvCache::allocate() {
  if (free_ids_.empty()) {
    free_ids_.push_back(pages_.size());
    pages_.emplace_back();
  }
  const PageId page = free_ids_.back();
  pages_[page] = {take_place(page), 1};
  free_ids_.pop_back();
  return page;
}

void KvCache::release(PageId page) {
  if (--pages_[page].holders > 0) return;
  free_places_.insert(pages_[page].place);
  free_ids_.push_back(page);
}

void KvCache::copy_slots(PageId to, uint64_t to_slot, PageId from, uint64_t from_slot,
                         uint64_t count) {
  if (shape_.steps == 0) return;
  const uint64_t stride = shape_.slot_bytes * SPW_PAGE_SLOTS;
  device_.copy(
      SPW_QUEUE_COMPUTE,
      make_copy(SPW_COPY_WITHIN_DEVICE, address(pages_[to].place) + to_slot * shape_.slot_bytes,
                address(pages_[from].place) + from_slot * shape_.slot_bytes,
                count * shape_.slot_bytes, shape_.steps, stride, stride));
}

spw_operand KvCache::operand(uint64_t step) const {
  return {region_.data() + step * shape_.slot_bytes * SPW_PAGE_SLOTS, most_pages_, SPW_PAGE_SLOTS,
          shape_.page_size(), shape_.type};
}

}  // namespace spillway
