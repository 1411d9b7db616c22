#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <tuple>
#include <vector>

#include "text/vocabulary.hpp"

namespace spillway {

// The loop that SentencePiece and BPE share: join the best pair of neighbours until none is left.
// A heap makes it O(n log n).
class PairMerger {
 public:
  struct Symbol {
    Token token = 0;
    size_t start = 0;  // in the text
    size_t bytes = 0;
  };
  struct Merge {
    double rank = 0;  // the lowest goes first, and among equals the leftmost
    Token result = 0;
  };

  // `rule(left, right)` gives the optional Merge of two symbols.
  template <class Rule>
  void merge(std::vector<Symbol>& symbols, Rule&& rule) {
    const size_t none = symbols.size();
    links_.resize(symbols.size());
    for (size_t at = 0; at < symbols.size(); ++at) links_[at] = {at == 0 ? none : at - 1, at + 1};

    const auto offer = [&](size_t left) {
      if (left == none || links_[left].next == none) return;
      const Symbol& right = symbols[links_[left].next];
      if (const std::optional<Merge> found = rule(symbols[left], right)) {
        heap_.push_back({*found, left, symbols[left].bytes + right.bytes});
        std::ranges::push_heap(heap_, goes_later);
      }
    };
    for (size_t at = 0; at < symbols.size(); ++at) offer(at);

    while (!heap_.empty()) {
      std::ranges::pop_heap(heap_, goes_later);
      const Pair pair = heap_.back();
      heap_.pop_back();
      Symbol& left = symbols[pair.left];
      const size_t right = links_[pair.left].next;
      // Symbols only grow or vanish, so the pair still stands if its length does.
      if (left.bytes == 0 || right == none || left.bytes + symbols[right].bytes != pair.bytes) {
        continue;
      }
      left = {pair.merge.result, left.start, pair.bytes};
      symbols[right].bytes = 0;
      links_[pair.left].next = links_[right].next;
      if (links_[right].next != none) links_[links_[right].next].previous = pair.left;
      offer(links_[pair.left].previous);
      offer(pair.left);
    }
    std::erase_if(symbols, [](const Symbol& symbol) { return symbol.bytes == 0; });
  }

 private:
  struct Link {
    size_t previous = 0;
    size_t next = 0;
  };
  struct Pair {
    Merge merge;
    size_t left = 0;
    size_t bytes = 0;
  };

  static constexpr auto goes_later = [](const Pair& one, const Pair& other) {
    return std::tie(one.merge.rank, one.left) > std::tie(other.merge.rank, other.left);
  };

  std::vector<Link> links_;
  std::vector<Pair> heap_;
};

}  // namespace spillway
