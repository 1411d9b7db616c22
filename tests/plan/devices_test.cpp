// Plans and forecasts for several devices.
#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "plan/cost_model.hpp"

namespace spillway {
namespace {

// Forty layers of 400 MiB, of which 256 MiB are shareable.
class DevicePlans : public testing::Test {
 protected:
  DevicePlans() {
    for (uint32_t step = 0; step < 80; ++step) {
      const bool wide = step % 2 == 1;
      for (int i = 0; i < (wide ? 16 : 9); ++i) {
        tiles_.push_back({{0, 0, 16 * MiB},
                          32 * MiB,
                          step / 2,
                          step,
                          wide ? TileRole::shareable : TileRole::ordinary,
                          32 * KiB,
                          16 * KiB});
      }
    }
  }
  Plan plan(uint64_t main, std::vector<uint64_t> secondary, uint64_t demand = 0) const {
    return make_plan(
        {tiles_, layers_},
        {.device_bytes = main, .ram_bytes = 64 * GiB, .secondary_bytes = std::move(secondary)},
        demand);
  }
  // With the links' speeds in GB/s, and no CPU.
  Prediction forecast(const Plan& plan, std::vector<double> links, uint64_t tokens,
                      double all = 100) const {
    Bandwidths rates{
        .device = 800e9, .device_flops = 60e12, .link = links[0] * 1e9, .all_links = all * 1e9};
    for (const double link : std::span(links).subspan(1))
      rates.secondary.push_back({800e9, 60e12, link * 1e9});
    return CostModel({tiles_, layers_}, rates).predict(plan, tokens);
  }
  Plan streamed(size_t devices) const {
    return make_plan({tiles_, layers_},
                     {.device_bytes = 4 * GiB,
                      .ram_bytes = 64 * GiB,
                      .device_weights = 0,
                      .secondary_bytes = std::vector(devices - 1, 4 * GiB)},
                     0);
  }

  std::vector<Tile> tiles_;
  std::vector<ExpertLayer> layers_;
};

TEST_F(DevicePlans, NoneExceedsItsBudgetAndNoTilesOverlap) {
  std::mt19937_64 random(5);
  for (uint32_t layer = 0; layer < 8; ++layer) {
    layers_.push_back(
        {layer, 64 * layer, 64, 4, {{{0, 0, MiB}, {0, 0, MiB}, {0, 0, (1 + layer % 2) * MiB}}}});
  }
  for (int trial = 0; trial < 200; ++trial) {
    std::vector<uint64_t> budgets(2 + random() % 3);
    for (uint64_t& bytes : budgets) bytes = random() % (14 * GiB) >> random() % 3 * 4;
    budgets[0] += 100 * MiB;
    const Plan made = plan(budgets[0], {budgets.begin() + 1, budgets.end()});
    std::vector<std::map<uint64_t, uint64_t>> extents(budgets.size());
    for (size_t id = 0; id < tiles_.size(); ++id) {
      const Placement& place = made.placements[id];
      if (place.tier != Tier::device) continue;
      ASSERT_TRUE(
          extents[place.device].emplace(place.device_offset, tiles_[id].extent.bytes).second);
    }
    uint64_t weights = 0;
    for (size_t device = 0; device < budgets.size(); ++device) {
      ASSERT_LE(made.devices[device].bytes(), budgets[device]) << trial;
      uint64_t end = 0;
      for (const auto& [offset, bytes] : extents[device])
        ASSERT_LE(std::exchange(end, offset + bytes), offset);
      ASSERT_LE(end, made.devices[device].region) << trial;
      weights += made.devices[device].weights;
    }
    ASSERT_EQ(weights, made.weights[Tier::device]) << trial;
    ASSERT_LE(std::ranges::max(made.device_slots()), 256) << trial;
  }
}

TEST_F(DevicePlans, TheSecondTakesShareableTilesWhichStayPutAsTheContextGrows) {
  const Plan before = plan(8 * GiB, {4 * GiB});
  const Plan after = plan(8 * GiB, {4 * GiB}, 3 * GiB);
  EXPECT_GT(before.devices[1].weights, 3 * GiB);
  for (size_t id = 0; id < tiles_.size(); ++id) {
    if (before.placements[id].device == 0) continue;
    EXPECT_EQ(tiles_[id].role, TileRole::shareable);
    EXPECT_EQ(after.placements[id], before.placements[id]);
  }
  EXPECT_FALSE(plan(10 * GiB, {8 * GiB}).spills());
  EXPECT_EQ(plan(24 * GiB, {8 * GiB}).devices[1].bytes(), 0);
}

TEST_F(DevicePlans, StreamedTilesAreSharedByTheSpeedsOfTheLinks) {
  const double alone = forecast(streamed(1), {24}, 1).seconds;
  EXPECT_NEAR(alone / forecast(streamed(2), {24, 24}, 1).seconds, 2, 0.05);
  EXPECT_NEAR(alone / forecast(streamed(2), {24, 6}, 1).seconds, 1.25, 0.05);
  EXPECT_NEAR(alone / forecast(streamed(2), {6, 24}, 1).seconds, 1.25, 0.05);
  EXPECT_NEAR(alone / forecast(streamed(3), {24, 24, 24}, 1).seconds, 3, 0.1);
  // Behind one switch.
  EXPECT_NEAR(alone / forecast(streamed(2), {24, 24}, 1, 24).seconds, 1, 0.01);
}

TEST_F(DevicePlans, ASecondLinkNeverSlowsAPassOfStreamedTiles) {
  for (const uint64_t tokens : {1, 16, 128, 1024, 4096}) {
    for (const double link : {0.5, 6.0, 24.0}) {
      EXPECT_LE(forecast(streamed(2), {24, link}, tokens).seconds,
                forecast(streamed(1), {24}, tokens).seconds);
    }
  }
}

TEST_F(DevicePlans, ALongPromptsTokensAreDividedWhereTheLinksKeepUp) {
  for (Tile& tile : tiles_) tile.in_gated_unit = tile.role == TileRole::shareable;
  const Plan made = plan(11 * GiB, {6 * GiB});
  EXPECT_FALSE(made.spills());
  const Prediction wide = forecast(made, {24, 24}, 4096);
  EXPECT_NEAR(wide.shares[1].tokens, 0.47, 0.04);
  // At best it saves half of the 64% of the work that the units are.
  const double saved = 1 - wide.seconds / forecast(plan(24 * GiB, {}), {24}, 4096).seconds;
  EXPECT_GT(saved, 0.2);
  EXPECT_LT(saved, 0.32);
  EXPECT_LT(forecast(made, {24, 6}, 4096).shares[1].tokens, wide.shares[1].tokens);
  EXPECT_EQ(forecast(made, {24, 0.5}, 4096).shares[1].tokens, 0);
  EXPECT_EQ(forecast(made, {24, 24}, 512).shares[1].tokens, 0);
}

TEST_F(DevicePlans, TheSecondDeviceComputesUntilItsResultsOutweighItsWeights) {
  const Plan made = plan(11 * GiB, {5 * GiB});
  EXPECT_NE(forecast(made, {24, 3}, 1).shares[1].steps, DeviceShare::Steps::none);
  EXPECT_NE(forecast(made, {24, 3}, 128).shares[1].steps, DeviceShare::Steps::none);
  EXPECT_EQ(forecast(made, {24, 3}, 4096).shares[1].steps, DeviceShare::Steps::none);
  EXPECT_GT(forecast(streamed(2), {12, 12}, 512).shares[1].streamed, 0.2);
}

}  // namespace
}  // namespace spillway
