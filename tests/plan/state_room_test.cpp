#include "plan/state_room.hpp"

#include <gtest/gtest.h>

#include "base/units.hpp"

namespace spillway {
namespace {

// A desktop: PCIe 4, a mid-range GPU and one NVMe drive.
constexpr Bandwidths desktop{900e9, 100e12, 24e9, 50e9, 1e12, 20e9, 40e9, 7e9};

std::vector<Tile> tiles_of(uint64_t gibibytes) {
  std::vector<Tile> tiles;
  tiles.reserve(32 * gibibytes);
  for (uint32_t i = 0; i < 32 * gibibytes; ++i) {
    tiles.push_back({{0, 0, 32 * MiB}, 56 * MiB, i / 16, i, TileRole::ordinary});
  }
  return tiles;
}

uint64_t worth(const Weights& weights, const Budgets& budgets, const UsualConversation& usual) {
  return ram_worth_keeping(weights, budgets, 0, CostModel(weights, desktop), usual);
}

TEST(StateRoom, IdleConversationsGetTheRamThatNoWeightWants) {
  const auto tiles = tiles_of(40);
  const uint64_t spare = spare_ram({tiles}, {24 * GiB, 32 * GiB}, 0);
  EXPECT_LE(spare, 16 * GiB);
  EXPECT_GT(spare, 15 * GiB);
  EXPECT_FALSE(make_plan({tiles}, {24 * GiB, 32 * GiB - spare}, 0).reads);
  EXPECT_LT(spare_ram({tiles}, {24 * GiB, 8 * GiB}, 0), 32 * MiB);
}

// Each GiB would add 0.15 s to every pass, to save 5 s once in a turn.
TEST(StateRoom, DenseWeightsDoNotGoToTheDriveForThem) {
  EXPECT_EQ(worth({tiles_of(40)}, {24 * GiB, 12 * GiB}, {32768, 10 * GiB, 4096}), 0);
}

// A pass needs one expert in 32, and a prefill reads them all.
TEST(StateRoom, ExpertsMakeWayUpToAQuarterOfTheRam) {
  const auto tiles = tiles_of(2);
  const Extent part{0, 0, 4 * MiB};
  std::vector<ExpertLayer> layers;
  layers.reserve(48);
  for (uint32_t i = 0; i < 48; ++i) {
    layers.push_back({i, 256 * i, 256, 8, {part, part, part}, {}, 20 * MiB});
  }
  const uint64_t bytes = worth({tiles, layers}, {24 * GiB, 32 * GiB}, {32768, GiB, 32768});
  EXPECT_GE(bytes, GiB);
  EXPECT_LE(bytes, 8 * GiB);
}

}  // namespace
}  // namespace spillway
