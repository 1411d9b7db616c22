// Finds a token's slots in the paged cache.
#pragma once

#include <bit>

#include "math.hpp"
#include "spillway/compressed_operations.h"

namespace cpu {

// The segment that has `token`, or null for a token that only pads the pass.
inline const spw_segment* segment_of(const Pages& pages, uint64_t token) {
  for (uint64_t i = 0; i < pages.segments.rows; ++i) {
    const auto* segment = row_of<const spw_segment>(pages.segments, i);
    if (token - segment->first_token < static_cast<uint64_t>(segment->token_count)) return segment;
  }
  return nullptr;
}

inline uint32_t table_entry(const Pages& pages, uint64_t index) {
  return *row_of<const uint32_t>(pages.tables, index);
}

inline std::byte* slot_address(const Pages& pages, const spw_segment& segment, uint64_t slot) {
  const uint64_t page = table_entry(pages, segment.pages + slot / SPW_PAGE_SLOTS);
  return row_of<std::byte>(pages.cache, page) + slot % SPW_PAGE_SLOTS * pages.slot_bytes;
}

inline std::byte* entry_address(const Entries& entries, const spw_segment& segment,
                                uint64_t entry) {
  return slot_address(entries.pages, segment, spw_entry_slot(entry, entries.pool));
}

// The slots of a token and of those before it, by their positions.
class Path {
 public:
  Path(const Pages& pages, uint64_t token)
      : pages_(pages), segment_(segment_of(pages, token)), token_(token) {}

  bool is_padding() const { return segment_ == nullptr; }
  const spw_segment& segment() const { return *segment_; }
  uint64_t position() const { return *row_of<const int32_t>(pages_.positions, token_); }
  std::byte* own_address() const {
    return slot_address(pages_, *segment_, segment_->first_slot + token_ - segment_->first_token);
  }
  std::byte* address(uint64_t position) const {
    return slot_address(pages_, *segment_, slot(position));
  }

  uint64_t slot(uint64_t position) const {
    const auto tree_slot = static_cast<uint64_t>(segment_->tree_slot);
    if (position < tree_slot) return position;
    const uint64_t mask = segment_->masks + (token_ - segment_->first_token) * segment_->mask_words;
    uint64_t depth = position - tree_slot;
    for (int32_t word = 0; word < segment_->mask_words; ++word) {
      for (uint32_t bits = table_entry(pages_, mask + word); bits != 0; bits &= bits - 1) {
        if (depth-- == 0) return tree_slot + word * uint64_t{32} + std::countr_zero(bits);
      }
    }
    return tree_slot;
  }

 private:
  const Pages& pages_;
  const spw_segment* segment_;
  uint64_t token_;
};

}  // namespace cpu
