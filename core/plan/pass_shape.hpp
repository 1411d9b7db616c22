#pragma once

#include <bit>
#include <compare>

#include "plan/kv_shape.hpp"

namespace spillway {

inline constexpr uint64_t most_pass_sequences = 256;
inline constexpr uint64_t most_branches = 1024;  // of one sequence

// All that the operations of a pass depend on.
struct PassShape {
  uint64_t tokens = 0;
  uint64_t outputs = 0;
  uint64_t segments = 0;
  uint64_t slot_bound = 0;
  uint64_t table_words = 0;
  uint64_t top_k = 0;

  // So that shapes repeat.
  PassShape rounded() const {
    const auto bound = [](uint64_t count) { return std::bit_ceil(std::max<uint64_t>(count, 256)); };
    return {tokens, outputs, segments, bound(slot_bound), bound(table_words), top_k};
  }
  // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 takes the implied 0 for a pointer
  auto operator<=>(const PassShape&) const = default;
};

// One sequence that ends up `context` tokens long.
inline PassShape chain_shape(uint64_t tokens, uint64_t outputs, uint64_t context) {
  return PassShape{tokens, outputs, 1, context, pages_for(context)}.rounded();
}

}  // namespace spillway
