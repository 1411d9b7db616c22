// What a model remembers of a sequence, and how much memory that takes.
#pragma once

#include <array>
#include <map>
#include <tuple>

#include "plan/step_needs.hpp"

namespace spillway {

inline constexpr std::array all_state_kinds{StateKind::full, StateKind::windowed,
                                            StateKind::recurrent};
using PageCounts = Per<StateKind, all_state_kinds.size()>;

// Only addresses are set aside for a pool, but even those end somewhere.
inline constexpr uint64_t most_pool_pages = 1U << 19;

// A page is [part][slot], with a part for each state of one kind that a step keeps.
struct PageShape {
  // Neighbouring parts with slots of one size.
  struct Run {
    uint64_t offset = 0;
    uint64_t parts = 0;
    uint64_t slot_bytes = 0;
  };
  uint64_t slots = 0;
  std::vector<Run> runs;

  uint64_t bytes() const {
    return runs.empty() ? 0
                        : runs.back().offset + runs.back().parts * slots * runs.back().slot_bytes;
  }
  // Of the part that begins there.
  uint64_t part_bytes(uint64_t offset) const;
};

inline uint64_t pages_for(uint64_t slots) { return spw::divide_up(slots, SPW_PAGE_SLOTS); }

// The earlier points that a sequence with a window or a recurrent state can still go back to.
inline constexpr uint64_t most_checkpoints = 2;

struct KvShape {
  KvShape(std::span<const StepNeeds> steps, int32_t cache_type);

  bool has(StateKind kind) const { return !pages[kind].runs.empty(); }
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
  bool chains_only = false;  // a sequence's branches cannot fork
  Per<StateKind, all_state_kinds.size(), PageShape> pages;
  // By layer, kind and StepNeeds::State::part: where that state lies in a page.
  std::map<std::tuple<uint32_t, StateKind, uint32_t>, uint64_t> offsets;
};

}  // namespace spillway
