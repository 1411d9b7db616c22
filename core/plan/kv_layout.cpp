#include "plan/kv_layout.hpp"

#include <algorithm>

#include "base/units.hpp"

namespace spillway {

namespace {

constexpr uint64_t row_alignment = 16;  // of a cache operand's stride

}  // namespace

StateRing::StateRing(const PageShape& page) {
  if (page.runs.empty()) return;
  // The last run has the largest parts.
  rows_per_page = page.bytes() / (page.slots * page.runs.back().slot_bytes);
  while (rows_per_page > 1 && page.bytes() % (rows_per_page * row_alignment) != 0) --rows_per_page;
  row_bytes = page.bytes() / rows_per_page;
  // With fewer layers, two would take most of the memory that overflowing saves.
  buffers = rows_per_page >= 4 ? 2 : 1;
}

PageCounts KvLayout::leased() const {
  PageCounts pages = device;
  pages[StateKind::full] += ring;
  return pages;
}

// A place in RAM stays free, through which two pages trade places.
bool KvLayout::holds(const PageCounts& pages) const {
  return std::ranges::all_of(all_state_kinds, [&](StateKind kind) {
    return pages[kind] <= device[kind] + (kind == StateKind::full ? less(ram, 1) : 0);
  });
}

std::optional<KvLayout> lay_out(const KvShape& kv, const PageNeeds& needs, uint64_t device_bytes,
                                uint64_t ram_bytes, uint64_t step) {
  KvLayout layout{needs.pages};
  if (kv.bytes(needs.pages) <= device_bytes) return layout;
  if (!kv.has(StateKind::full)) return std::nullopt;
  const PageShape& page = kv.pages[StateKind::full];
  const StateRing ring(page);
  uint64_t& on_device = layout.device[StateKind::full];
  on_device = 0;
  const uint64_t places = less(device_bytes, kv.bytes(layout.device)) / page.bytes();
  // The ring displaces pages, which then need rows in it too.
  for (on_device = places; on_device >= needs.written && layout.ram <= ram_bytes / page.bytes();) {
    if (layout.holds(needs.pages)) return layout;
    layout.ram = spw::round_up(needs.pages[StateKind::full] + 1 - on_device, step);
    layout.ring = ring.buffers * ring.buffer_pages(layout.ram);
    on_device = less(places, layout.ring);
  }
  return std::nullopt;
}

}  // namespace spillway
