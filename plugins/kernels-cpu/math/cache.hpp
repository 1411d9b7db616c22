// The paged cache. A slot has a scale for each head's key, one for each head's value, and then the
// keys and the values as integers of 16 or 8 bits.
#pragma once

#include "../math.hpp"

namespace cpu::ISA {

// Heads 0 to kv_heads - 1 are keys, and the next kv_heads are values.
inline uint64_t scale_offset(uint64_t head) { return head * sizeof(float); }

template <class Element>
uint64_t head_offset(const Attention& job, uint64_t head) {
  return scale_offset(2 * job.kv_heads) + head * job.head_size * sizeof(Element);
}

// The segment that has `token`, or null for a token that only pads the pass.
inline const spw_segment* segment_of(const Attention& job, uint64_t token) {
  for (uint64_t i = 0; i < job.segments.rows; ++i) {
    const auto* segment = row_of<const spw_segment>(job.segments, i);
    if (token - segment->first_token < static_cast<uint64_t>(segment->token_count)) return segment;
  }
  return nullptr;
}

inline uint32_t table_entry(const Attention& job, uint64_t index) {
  return *row_of<const uint32_t>(job.tables, index);
}

inline std::byte* slot_address(const Attention& job, const spw_segment& segment, uint64_t slot) {
  const uint64_t page = table_entry(job, segment.pages + slot / SPW_PAGE_SLOTS);
  return row_of<std::byte>(job.cache, page) + slot % SPW_PAGE_SLOTS * job.slot_bytes;
}

}  // namespace cpu::ISA
