// The places in pinned RAM for a pool's pages that do not fit on the device.
#pragma once

#include <memory>
#include <set>
#include <vector>

#include "plugin/kernel_set.hpp"
#include "plugin/pages.hpp"

namespace spillway {

// RAM is taken a block at a time, as its places are first used. Within one they are neighbours.
class Overflow {
 public:
  static constexpr uint32_t none = UINT32_MAX;

  Overflow(KernelSet& device, PageSource source, uint64_t place_bytes, uint64_t block_places)
      : device_(device),
        source_(std::move(source)),
        place_bytes_(place_bytes),
        block_places_(block_places) {}

  uint64_t size() const { return owners_.size(); }
  uint64_t used() const { return owners_.size() - free_.size(); }
  uint64_t block_places() const { return block_places_; }
  // The RAM that it has now, and the most that so many places take.
  uint64_t bytes() const;
  uint64_t bytes_for(uint64_t places) const;
  uint32_t owner(uint32_t place) const { return owners_[place]; }
  std::byte* address(uint32_t place) const {
    return blocks_[place / block_places_]->data() + place % block_places_ * place_bytes_;
  }

  // The lowest that is free.
  uint32_t take(uint32_t owner);
  void give_back(uint32_t place);

  bool has_empty_block() const;
  // No queued copy may touch the places that these two let go of, which must be free.
  void free_empty_blocks();
  void resize(uint64_t places);

 private:
  bool is_empty(size_t block) const;

  KernelSet& device_;
  PageSource source_;
  uint64_t place_bytes_;
  uint64_t block_places_;
  std::vector<std::unique_ptr<Pages>> blocks_;
  std::vector<uint32_t> owners_;
  std::set<uint32_t> free_;
};

}  // namespace spillway
