#include "weights/read_ahead.hpp"

#include <algorithm>

namespace spillway {

namespace {

// Keeps a drive busy while a layer computes for one chunk of a prompt.
constexpr uint64_t sweep_window_bytes = 384 * MiB;

bool contains(std::span<const ExpertId> ids, ExpertId id) {
  return std::ranges::find(ids, id) != ids.end();
}

}  // namespace

bool ReadAhead::awaits(ExpertId id) const { return contains(awaited_, id); }

bool ReadAhead::start(ExpertId id, Priority priority, size_t most) {
  if (store_.holds(id, Tier::device) && store_.slot(id, Tier::device).ready()) return true;
  const bool held = store_.holds(id, Tier::ram);
  if ((!held && awaited_.size() >= most) || !cache_.read(id, priority, true)) return false;
  if (held) return true;
  store_.slot(id, Tier::ram).pinned = true;
  awaited_.push_back(id);
  return true;
}

bool ReadAhead::let_go(ExpertId id, bool wanted) {
  if (!store_.holds(id, Tier::ram)) return false;
  Slot& slot = store_.slot(id, Tier::ram);
  slot.pinned = false;
  if (!wanted && !slot.ready()) store_.evict(id, Tier::ram);
  return true;
}

void ReadAhead::reset() {
  for (const ExpertId id : std::exchange(awaited_, {})) let_go(id, false);
  cursor_ = 0;
}

void ReadAhead::settle(const ExpertLayer& layer, ExpertTotals& totals) {
  std::erase_if(awaited_, [&](ExpertId id) {
    if (id >= layer.first + layer.count) return false;
    const bool chosen = cache_.advisor().chosen_now(id);
    // A sweep's stay pinned until they are on the device, or they could make way for later ones.
    if (chosen && !guessing_) return false;
    if (let_go(id, chosen) && guessing_) ++(chosen ? totals.guesses_used : totals.guesses_wasted);
    return true;
  });
}

// A guess that comes true evicts what its read would have evicted anyway, and one that does not is
// the first to go. So guesses never cost the cache more than these few slots.
void ReadAhead::guess(const ExpertLayer& layer, std::span<const ExpertId> advised,
                      ExpertTotals& totals) {
  guessing_ = true;
  std::erase_if(awaited_, [&](ExpertId id) {
    const bool done = store_.holds(id, Tier::ram) && store_.slot(id, Tier::ram).ready();
    if (done || contains(advised, id)) return false;
    totals.guesses_wasted += let_go(id, false) ? 1 : 0;
    return true;
  });
  for (const ExpertId id : advised) {
    const size_t most = std::min<size_t>(2 * layer.chosen, store_.pool(id, Tier::ram).size() / 4);
    if (id >= layer.first + layer.count && cache_.exclusive(id))
      start(id, Priority::predicted, most);
  }
}

void ReadAhead::sweep(const ExpertLayer& layer, std::span<const ExpertId> wanted,
                      std::optional<ExpertId> onward, bool whole_layer) {
  guessing_ = false;
  std::erase_if(awaited_, [&](ExpertId id) {
    const bool arrived = store_.holds(id, Tier::device) && store_.slot(id, Tier::device).ready();
    const bool computed = !whole_layer && id < layer.first + layer.count && !contains(wanted, id);
    return !store_.holds(id, Tier::ram) || ((arrived || computed) && let_go(id, arrived));
  });
  const auto read = [&](ExpertId id) {
    const size_t window =
        whole_layer ? layer.count : spw::divide_up(sweep_window_bytes, layer.bytes());
    return start(id, Priority::needed, std::min(window, store_.pool(id, Tier::ram).size() / 2));
  };
  if (!std::ranges::all_of(wanted, read) || !onward) return;
  for (cursor_ = std::max(cursor_, *onward); cursor_ < store_.experts() && read(cursor_);)
    ++cursor_;
}

}  // namespace spillway
