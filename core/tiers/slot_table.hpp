// Which expert holds which slot of one tier's cache.
#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "spillway/experts.h"
#include "tiers/expert.hpp"

namespace spillway {

inline constexpr uint64_t most_worth = uint64_t{1} << 60;

class SlotTable {
 public:
  static constexpr uint32_t none = SPW_NO_SLOT;

  SlotTable(size_t pools, size_t experts) : owners_(pools), slots_(experts, none) {}

  bool holds(ExpertId id) const { return slots_[id] != none; }
  uint32_t slot(ExpertId id) const { return slots_[id]; }
  const uint32_t* slots() const { return slots_.data(); }
  size_t size(size_t pool) const { return owners_[pool].size(); }
  size_t held() const { return held_; }

  // The experts in the slots that go are forgotten.
  void resize(size_t pool, size_t slots) {
    for (size_t slot = slots; slot < size(pool); ++slot) vacate(pool, slot);
    owners_[pool].resize(slots, none);
  }
  void vacate(size_t pool, uint32_t slot) {
    ExpertId& owner = owners_[pool][slot];
    if (owner == none) return;
    slots_[owner] = none;
    owner = none;
    --held_;
  }
  void assign(size_t pool, uint32_t slot, ExpertId id) {
    vacate(pool, slot);
    owners_[pool][slot] = id;
    slots_[id] = slot;
    ++held_;
  }

  // Up to `count` slots to reuse, the best first: empty ones, then those whose experts cost least.
  // An expert without a cost stays. A cost is above the expert's worth, which rules most of them
  // out quickly.
  template <class Cost>
  void choose(size_t pool, size_t count, std::span<const uint64_t> worth, const Cost& cost,
              std::vector<uint32_t>& chosen) {
    best_.clear();
    const std::span owners(owners_[pool]);
    uint64_t bar = UINT64_MAX;
    for (uint32_t slot = 0; slot < owners.size() && count > 0; ++slot) {
      const ExpertId owner = owners[slot];
      if (owner != none && std::min(worth[owner], most_worth) >= bar) continue;
      const std::optional<uint64_t> price = owner == none ? 0 : cost(owner);
      if (!price || *price >= bar) continue;
      if (best_.size() == count) {
        std::pop_heap(best_.begin(), best_.end());
        best_.pop_back();
      }
      best_.emplace_back(*price, slot);
      std::push_heap(best_.begin(), best_.end());
      if (best_.size() == count) bar = best_.front().first;
    }
    std::sort_heap(best_.begin(), best_.end());
    chosen.clear();
    for (const auto& entry : best_) chosen.push_back(entry.second);
  }

 private:
  std::vector<std::vector<ExpertId>> owners_;  // of each pool's slots
  std::vector<uint32_t> slots_;                // of each expert, within its pool
  size_t held_ = 0;
  std::vector<std::pair<uint64_t, uint32_t>> best_;
};

}  // namespace spillway
