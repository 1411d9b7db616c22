// What a model remembers of a sequence, and how much memory that takes.
#pragma once

#include <array>
#include <map>

#include "plan/step_needs.hpp"

namespace spillway {

inline constexpr std::array all_state_kinds{StateKind::full, StateKind::windowed,
                                            StateKind::recurrent};
using PageCounts = Per<StateKind, all_state_kinds.size()>;

// Only addresses are set aside for a pool, but even those end somewhere.
inline constexpr uint64_t most_pool_pages = 1U << 19;

// A page is [step][slot], for the steps of one kind.
struct PageShape {
  uint64_t steps = 0;
  uint64_t slots = 0;
  uint64_t slot_bytes = 0;

  uint64_t step_bytes() const { return slots * slot_bytes; }
  uint64_t bytes() const { return steps * step_bytes(); }
};

inline uint64_t pages_for(uint64_t slots) { return spw::divide_up(slots, SPW_PAGE_SLOTS); }

// The earlier points that a sequence with a window or a recurrent state can still go back to.
inline constexpr uint64_t most_checkpoints = 2;

struct KvShape {
  KvShape(std::span<const StepNeeds> steps, int32_t cache_type);

  bool has(StateKind kind) const { return pages[kind].steps > 0; }
  bool needs_checkpoints() const { return has(StateKind::windowed) || has(StateKind::recurrent); }
  uint64_t bytes(const PageCounts& counts) const;
  // What each further token costs, however long the sequence is.
  uint64_t token_bytes() const { return pages[StateKind::full].bytes() / SPW_PAGE_SLOTS; }
  // What each page of tokens in a pass costs while the pass runs.
  uint64_t pass_page_bytes() const {
    return pages[StateKind::full].bytes() + pages[StateKind::windowed].bytes();
  }
  // The most that one sequence of this length holds, with passes of up to `pass_tokens`.
  PageCounts sequence_pages(uint64_t length, uint64_t pass_tokens) const;

  int32_t type;
  uint64_t window = 0;
  Per<StateKind, all_state_kinds.size(), PageShape> pages;
  std::map<std::pair<uint32_t, StateKind>, uint64_t> step_of_layer;  // within its kind's pages
};

}  // namespace spillway
