#pragma once

#include <bit>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/error.hpp"
#include "text/pair_merger.hpp"
#include "text/piece_index.hpp"

namespace spillway {

// A vocabulary's merges, by the pair of tokens that each joins.
class MergeTable {
 public:
  MergeTable(std::span<const std::string> merges, const PieceIndex& index)
      : slots_(std::bit_ceil(merges.size() * 3 / 2 + 2)) {
    std::string joined;
    for (int32_t rank = 0; rank < std::ssize(merges); ++rank) {
      const std::string_view merge = merges[rank];
      const size_t space = merge.find(' ', 1);
      if (space == std::string_view::npos) {
        refuse("merge {} of the vocabulary, '{}', is not two tokens. Convert the model again.",
               rank, merge);
      }
      const auto left = index.find(merge.substr(0, space));
      const auto right = index.find(merge.substr(space + 1));
      const auto result = index.find(joined.assign(merge).erase(space, 1));
      // Some models turn a normal token into a special one and keep its merge.
      if (!left || !right || !result) continue;
      Slot& slot = slots_[slot_of(*left, *right)];
      if (slot.rank < 0) slot = {*left, *right, *result, rank};
    }
  }

  std::optional<PairMerger::Merge> find(Token left, Token right) const {
    const Slot& slot = slots_[slot_of(left, right)];
    if (slot.rank < 0) return std::nullopt;
    return PairMerger::Merge{static_cast<double>(slot.rank), slot.result};
  }

 private:
  struct Slot {
    Token left = 0;
    Token right = 0;
    Token result = 0;
    int32_t rank = -1;  // vacant
  };

  size_t slot_of(Token left, Token right) const {
    const size_t mask = slots_.size() - 1;
    const uint64_t key = static_cast<uint64_t>(left) << 24U ^ static_cast<uint64_t>(right);
    size_t at = key * 0x9E3779B97F4A7C15U >> std::countl_zero(mask);  // Fibonacci hashing
    while (slots_[at].rank >= 0 && (slots_[at].left != left || slots_[at].right != right)) {
      at = (at + 1) & mask;
    }
    return at;
  }

  std::vector<Slot> slots_;
};

}  // namespace spillway
