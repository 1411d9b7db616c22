#pragma once

#include <bit>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/vocabulary.hpp"

namespace spillway {

// Finds tokens by their spelling. One flat table, because a node for each of 128,000 tokens would
// take longer to build than a small model takes to load.
class PieceIndex {
 public:
  // `spellings` must outlive the index.
  explicit PieceIndex(std::span<const std::string> spellings)
      : spellings_(spellings), slots_(std::bit_ceil(2 * spellings.size() + 1), vacant) {}

  // Of two tokens with one spelling, the later is found.
  void insert(Token token) { slots_[slot_of(spellings_[token])] = token; }

  std::optional<Token> find(std::string_view spelling) const {
    const Token token = slots_[slot_of(spelling)];
    return token == vacant ? std::nullopt : std::optional(token);
  }

 private:
  static constexpr Token vacant = -1;

  size_t slot_of(std::string_view spelling) const {
    const size_t mask = slots_.size() - 1;
    size_t slot = std::hash<std::string_view>{}(spelling)&mask;
    while (slots_[slot] != vacant && spellings_[slots_[slot]] != spelling) slot = (slot + 1) & mask;
    return slot;
  }

  std::span<const std::string> spellings_;
  std::vector<Token> slots_;
};

}  // namespace spillway
