#include "plan/planner.hpp"

#include <random>

#include "base/units.hpp"
#include "plan/cost_model.hpp"
#include "support/refusals.hpp"

namespace spillway::test {
namespace {

// 80 layers of eight shareable and eight ordinary tiles, of 32 MiB each: 40 GiB.
std::vector<Tile> even_tiles() {
  std::vector<Tile> tiles;
  for (uint32_t i = 0; i < 80 * 16; ++i) {
    tiles.push_back({{0, i * 32 * MiB, 32 * MiB},
                     56 * MiB,
                     i / 16,
                     i / 8,
                     i % 16 < 8 ? TileRole::shareable : TileRole::ordinary});
  }
  return tiles;
}

TEST(Planner, StreamsNothingOfAModelThatFits) {
  const Plan plan = make_plan({even_tiles()}, {41 * GiB, GiB}, 0);
  EXPECT_EQ(plan.weights[Tier::device], 40 * GiB);
  EXPECT_EQ(plan.main().ring, 0);
  EXPECT_FALSE(plan.streams);
}

TEST(Planner, FillsTheDeviceToItsLastTile) {
  const Plan plan = make_plan({even_tiles()}, {24 * GiB, 64 * GiB}, 100 * MiB);
  EXPECT_LE(plan.main().region + plan.main().ring + 100 * MiB, 24 * GiB);
  EXPECT_GT(plan.main().region + plan.main().ring + 132 * MiB, 24 * GiB);
  EXPECT_EQ(plan.weights[Tier::storage], 0);
}

TEST(Planner, SpreadsEachTierEvenlyThroughTheLayers) {
  const auto tiles = even_tiles();
  const Plan plan = make_plan({tiles}, {24 * GiB, 8 * GiB}, 0);
  for (const Tier tier : {Tier::ram, Tier::storage}) {
    std::vector<int> counts(80);
    for (size_t id = 0; id < tiles.size(); ++id) {
      counts[tiles[id].layer] += plan.placements[id].tier == tier ? 1 : 0;
    }
    EXPECT_GT(std::ranges::min(counts), 0);
    EXPECT_LE(std::ranges::max(counts) - std::ranges::min(counts), 2);
  }
}

TEST(Planner, AGrowingCacheMovesOnlyTheTilesThatMakeRoom) {
  const auto tiles = even_tiles();
  const Plan before = make_plan({tiles}, {24 * GiB, 64 * GiB}, GiB);
  const Plan after = make_plan({tiles}, {24 * GiB, 64 * GiB}, GiB + 96 * MiB);
  int moved = 0;
  for (size_t id = 0; id < tiles.size(); ++id) {
    moved += before.placements[id] == after.placements[id] ? 0 : 1;
  }
  EXPECT_EQ(moved, 3);
}

TEST(Planner, SaysHowMuchIsNeeded) {
  EXPECT_THAT(refusal_of([] {
                make_plan({even_tiles()}, {100 * MiB, GiB}, 100 * MiB);
              }),
              has_all({"VRAM", "132.0 MiB"}));
  EXPECT_THAT(refusal_of([] {
                make_plan({even_tiles()}, {GiB, MiB}, 0);
              }),
              has_all({"RAM budget"}));
}

TEST(Planner, KeepsToAnyBudgetWithoutOverlapsWhateverItIsAdvised) {
  std::mt19937_64 random(7);
  for (int trial = 0; trial < 300; ++trial) {
    std::vector<Tile> tiles(1 + random() % 60);
    for (Tile& tile : tiles) {
      tile = {{0, 0, 1 + random() % 50000}, 0, 0, 0, static_cast<TileRole>(random() % 3)};
    }
    const uint64_t demand = random() % 100000;
    const Budgets budgets{demand + 60000 + random() % 900000, demand + 120000 + random() % 900000,
                          random() % 2 == 0};
    Layout layout;
    if (trial % 2 == 0) layout = {random() >> random() % 64, random() >> random() % 64};
    const Plan plan = make_plan({tiles}, budgets, demand, layout);

    const uint64_t device = demand + plan.main().region + plan.main().ring;
    ASSERT_LE(device, budgets.device_bytes) << trial;
    ASSERT_LE(plan.weights[Tier::ram] + plan.ram_ring + (budgets.device_is_cpu ? device : 0),
              budgets.ram_bytes)
        << trial;
    std::map<uint64_t, uint64_t> places;
    for (size_t id = 0; id < tiles.size(); ++id) {
      if (plan.placements[id].tier == Tier::device) {
        ASSERT_TRUE(
            places.emplace(plan.placements[id].device_offset, tiles[id].extent.bytes).second);
      } else {
        ASSERT_GE(plan.main().ring, device_footprint(tiles[id])) << trial;
      }
    }
    uint64_t end = 0;
    for (const auto& [offset, bytes] : places) {
      ASSERT_GE(offset, end) << trial;
      end = offset + bytes;
    }
    ASSERT_LE(end + device_alignment, plan.main().region) << trial;
  }
}

class Forecast : public testing::Test {
 protected:
  std::vector<Tile> tiles_ = even_tiles();
  Plan plan_ = make_plan({tiles_}, {24 * GiB, 64 * GiB}, 0);
  double spilled_ = static_cast<double>(plan_.weights[Tier::ram]);
  Bandwidths roads_{3e12, 600e12, 42e9, 60e9, 2e12, 39e9, 44e9, 3e9};
};

TEST_F(Forecast, TheLinkAloneSetsTheSpeedOfManyTokens) {
  const Prediction prediction = CostModel({tiles_}, roads_).predict(plan_, 256);
  EXPECT_DOUBLE_EQ(prediction.seconds, spilled_ / 42e9);
  EXPECT_EQ(prediction.bottleneck, Road::link);
}

TEST_F(Forecast, OneTokenUsesBothRoadsAlmostFully) {
  const Prediction prediction = CostModel({tiles_}, roads_).predict(plan_, 1);
  EXPECT_GT(prediction.seconds, spilled_ / 83e9);
  EXPECT_LT(prediction.seconds, 1.1 * spilled_ / 83e9);
  EXPECT_NEAR(prediction.cpu_share, 0.5, 0.05);
}

TEST_F(Forecast, ASlowDriveIsTheBottleneck) {
  const Plan plan = make_plan({tiles_}, {24 * GiB, 8 * GiB}, 0);
  const Prediction prediction = CostModel({tiles_}, roads_).predict(plan, 1);
  EXPECT_DOUBLE_EQ(prediction.seconds, static_cast<double>(plan.weights[Tier::storage]) / 3e9);
  EXPECT_EQ(prediction.bottleneck, Road::drive);
}

}  // namespace
}  // namespace spillway::test
