// What a model remembers of a sequence, and how much memory that takes.
#pragma once

#include <array>
#include <map>

#include "model/model.hpp"
#include "spillway/plugin.hpp"

namespace spillway {

// Keys and values of every token, or of a window of them; or a recurrent state, which is one page.
enum class StateKind { full, windowed, recurrent };
inline constexpr std::array all_state_kinds{StateKind::full, StateKind::windowed,
                                            StateKind::recurrent};

template <class Value>
struct PerKind {
  std::array<Value, all_state_kinds.size()> values{};

  Value& operator[](StateKind kind) { return values[static_cast<size_t>(kind)]; }
  const Value& operator[](StateKind kind) const { return values[static_cast<size_t>(kind)]; }
};

struct PageCounts : PerKind<uint64_t> {
  bool operator==(const PageCounts& other) const { return values == other.values; }
  PageCounts& operator+=(const PageCounts& more) {
    for (const StateKind kind : all_state_kinds) (*this)[kind] += more[kind];
    return *this;
  }
};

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
  KvShape(const Model& model, int32_t cache_type);

  bool has(StateKind kind) const { return pages[kind].steps > 0; }
  bool forgets() const { return has(StateKind::windowed) || has(StateKind::recurrent); }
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
  PerKind<PageShape> pages;
  std::map<uint32_t, uint64_t> step_of_layer;  // within its kind's pages
};

inline StateKind state_kind(const Attention& attention) {
  return attention.window > 0 ? StateKind::windowed : StateKind::full;
}

}  // namespace spillway
