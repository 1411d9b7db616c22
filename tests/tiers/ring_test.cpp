#include "tiers/ring.hpp"

#include <gtest/gtest.h>

#include <deque>
#include <random>

namespace spillway::test {
namespace {

TEST(Ring, PiecesNeverOverlapAndAnEmptyRingTakesAnythingThatFits) {
  std::mt19937 random(3);
  constexpr uint64_t capacity = 1000;
  Ring ring(capacity);
  std::deque<std::pair<Ring::Piece, uint64_t>> held;
  for (int step = 0; step < 20000; ++step) {
    const uint64_t bytes = 1 + random() % (step % 50 == 0 ? capacity : 300);
    const auto piece = ring.take(bytes);
    if (!piece) {
      ASSERT_FALSE(held.empty());
      ring.give_back(held.front().first);
      held.pop_front();
      continue;
    }
    ASSERT_LE(piece->offset + bytes, capacity);
    for (const auto& [other, length] : held) {
      ASSERT_TRUE(piece->offset + bytes <= other.offset || other.offset + length <= piece->offset);
    }
    held.emplace_back(*piece, bytes);
  }
}

}  // namespace
}  // namespace spillway::test
