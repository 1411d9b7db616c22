// Where the KV cache's pages lie. Those of full attention that do not fit on the device overflow to
// RAM, and each layer's part of them crosses the link into a ring just before it is needed.
#pragma once

#include "plan/kv_shape.hpp"

namespace spillway {

// The ring lies behind the pool's pages, and both are then addressed in rows: a page is several,
// and one part of a page in RAM takes one.
struct StateRing {
  explicit StateRing(const PageShape& page);

  // Of one buffer. A part's rows begin at its offset in a page, which takes one page more.
  uint64_t buffer_pages(uint64_t ram_pages) const {
    return ram_pages > 0 ? spw::divide_up(ram_pages, rows_per_page) + 1 : 0;
  }

  uint64_t rows_per_page = 1;
  uint64_t row_bytes = 0;
  uint64_t buffers = 1;  // one fills while another is read
};

// How many pages each place has room for.
struct KvLayout {
  PageCounts device;
  uint64_t ring = 0;
  uint64_t ram = 0;

  // All that it takes of the device.
  PageCounts leased() const;
  bool holds(const PageCounts& pages) const;
  bool operator==(const KvLayout&) const = default;
};

// The pages in use after a pass, and those of full attention that it writes to, which must be on
// the device.
struct PageNeeds {
  PageCounts pages;
  uint64_t written = 1;
};

// With as few pages in RAM as can be, in whole steps. Empty if there is no room.
std::optional<KvLayout> lay_out(const KvShape& kv, const PageNeeds& needs, uint64_t device_bytes,
                                uint64_t ram_bytes, uint64_t step = 1);

}  // namespace spillway
