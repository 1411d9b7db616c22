#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "base/units.hpp"
#include "pass/expert_split.hpp"
#include "plan/typical_routing.hpp"

namespace spillway {
namespace {

// 1 GiB of tiles, 512 MiB of embedding, and 32 layers of 128 experts of 6 MiB: 24 GiB.
class ExpertPlans : public testing::Test {
 protected:
  ExpertPlans() {
    for (uint32_t i = 0; i < 48; ++i) {
      tiles_.push_back(
          {{0, 0, 32 * MiB}, 32 * MiB, i, i, i < 32 ? TileRole::ordinary : TileRole::lookup});
    }
    const Extent part{0, 0, 2 * MiB};
    for (uint32_t i = 0; i < 32; ++i)
      layers_.push_back({i, 128 * i, 128, 8, {part, part, part}, {}, 6 * MiB});
  }
  Plan plan(uint64_t vram, uint64_t ram) { return make_plan({tiles_, layers_}, {vram, ram}, 0); }
  Prediction forecast(const Plan& plan, uint64_t tokens) {
    return CostModel({tiles_, layers_}, roads_).predict(plan, tokens);
  }

  std::array<ExpertSplit::Link, 1> idle_;
  std::vector<Tile> tiles_;
  std::vector<ExpertLayer> layers_;
  Bandwidths roads_{3e12, 600e12, 42e9, 60e9, 2e12, 40e9, 40e9, 3e9};
};

TEST_F(ExpertPlans, TheDevicePrefersTilesToExpertsAndExpertsToTheEmbedding) {
  const Plan tight = plan(7 * GiB + 33 * MiB, 64 * GiB);
  EXPECT_FALSE(tight.streams);
  EXPECT_EQ(tight.main().slots, std::vector<uint64_t>{1024});
  EXPECT_EQ(tight.ram_slots, std::vector<uint64_t>{4096});
  EXPECT_EQ(tight.placements.back().tier, Tier::ram);
  EXPECT_FALSE(plan(26 * GiB, 64 * GiB).spills());
  EXPECT_EQ(plan(26 * GiB, 64 * GiB).placements.back().tier, Tier::device);
}

TEST_F(ExpertPlans, NoPlanExceedsItsBudgets) {
  std::mt19937_64 random(3);
  for (int trial = 0; trial < 300; ++trial) {
    for (ExpertLayer& layer : layers_) layer.extents[2].bytes = (1 + random() % 3) * 1'000'000;
    const Budgets budgets{100 * MiB + random() % (26 * GiB) / (1 + trial % 5 * 9),
                          200 * MiB + random() % (26 * GiB) / (1 + trial % 7 * 9), trial % 2 == 0};
    const Plan made = make_plan({tiles_, layers_}, budgets, 10 * MiB);
    const uint64_t device = made.main().bytes() + 10 * MiB;
    const uint64_t host = made.weights[Tier::ram] - made.expert_weights[Tier::ram] + made.ram_ring +
                          ExpertPools(layers_).bytes(Tier::ram, made.ram_slots);
    ASSERT_LE(device, budgets.device_bytes) << trial;
    ASSERT_LE(host + (budgets.device_is_cpu ? device : 0), budgets.ram_bytes) << trial;
    ASSERT_GE(std::ranges::min(made.main().slots), 1) << trial;
  }
}

// Against `replay`'s hits in docs/policies.md.
TEST(TypicalRouting, PromisesNoMoreThanLargeModelsGaveAndFollowsASmallOne) {
  const std::array cached{0.05, 0.1, 0.2, 0.3, 0.5};
  const std::array kimi_linear{0.44, 0.57, 0.71, 0.80, 0.91};
  const std::array granite{0.12, 0.24, 0.42, 0.56, 0.76};
  for (size_t i = 0; i < cached.size(); ++i) {
    EXPECT_LE(typical_hit_rate(cached[i], 8.0 / 256), kimi_linear[i]);
    EXPECT_GE(typical_hit_rate(cached[i], 8.0 / 256), kimi_linear[i] - 0.15);
    EXPECT_NEAR(typical_hit_rate(cached[i], 8.0 / 32), granite[i], 0.05);
  }
}

TEST_F(ExpertPlans, TypicalRoutingFavoursTheFasterTiersAndUsesNoEmptyOne) {
  EXPECT_EQ(typical_use({{1000, 0, 0}}, layers_), (TierBytes{{1000, 0, 0}}));
  EXPECT_EQ(typical_use({{0, 0, 1000}}, layers_), (TierBytes{{0, 0, 1000}}));
  EXPECT_EQ(typical_use({{200, 800, 0}}, layers_), (TierBytes{{584, 416, 0}}));
  EXPECT_EQ(typical_use({{200, 300, 500}}, layers_), (TierBytes{{584, 209, 207}}));
}

TEST_F(ExpertPlans, AWiderPassTouchesMoreExperts) {
  const Plan made = plan(7 * GiB + 33 * MiB, 64 * GiB);
  const auto moved = [&](uint64_t tokens) {
    const Traffic traffic = forecast(made, tokens).traffic;
    return static_cast<double>(traffic[Road::link] + traffic[Road::cpu]) / GiB;
  };
  EXPECT_DOUBLE_EQ(forecast(made, 1).expert_hit_rate, 0.25);
  EXPECT_NEAR(moved(1), 18.0 / 16, 1e-6);
  EXPECT_NEAR(moved(2), 18.0 * 31 / 256, 1e-6);
  EXPECT_NEAR(moved(4096), 18, 1e-6);
  EXPECT_GT(forecast(made, 16).seconds, 8 * forecast(made, 1).seconds);
  EXPECT_NEAR(forecast(made, 4096).seconds, 18.0 * GiB / 42e9, 1e-6);
}

TEST_F(ExpertPlans, TheCpuJoinsAWidePassOnlyWhereThatClearlyPays) {
  const auto predict = [&](uint64_t tokens, uint64_t ram = 64 * GiB) {
    CostModel costs({tiles_, layers_}, roads_);
    costs.cpu_tokens = most_shared_tokens;
    return costs.predict(plan(7 * GiB + 33 * MiB, ram), tokens);
  };
  const double link_alone = 18.0 * GiB / 42e9;
  EXPECT_LT(predict(33).seconds, 1.1 * predict(32).seconds);
  EXPECT_LT(predict(128).seconds, 0.7 * link_alone);
  EXPECT_EQ(predict(513).traffic[Road::cpu], 0);
  EXPECT_EQ(predict(128, 8 * GiB).traffic[Road::cpu], 0);
  roads_.cpu_flops = 100e9;
  EXPECT_EQ(predict(128).traffic[Road::cpu], 0);
  EXPECT_NEAR(predict(128).seconds, link_alone, 1e-3);
  roads_.link = roads_.link_shared = 6e9;
  EXPECT_GT(predict(128).traffic[Road::cpu], 0);
}

TEST_F(ExpertPlans, InAWidePassTheCpuEndsNoLaterThanTheLinkWould) {
  for (const double flops : {20e9, 200e9, 2e12}) {
    roads_.cpu_flops = flops;
    CostModel costs({}, roads_);
    ExpertSplit split(costs, 4096);
    split.begin_layer(layers_[0], 1, idle_, 0, true);
    std::vector<WantedExpert> wanted(128);
    for (ExpertId id = 0; id < wanted.size(); ++id) wanted[id] = {id, 1 + id % 40, false};
    const size_t count = split.split(wanted, true);
    double cpu = 0;
    for (const WantedExpert& expert : std::span(wanted).subspan(count)) {
      EXPECT_LE(expert.tokens, wanted[count - 1].tokens);
      cpu += std::max(6 * MiB / 40e9, 12.0 * MiB * expert.tokens / flops) + 3e-6 * expert.tokens;
    }
    EXPECT_GT(cpu, 0) << flops;
    EXPECT_LE(cpu, static_cast<double>(count + 1) * 6 * MiB / 40e9) << flops;
  }
}

TEST_F(ExpertPlans, TheLinkTakesFewerExpertsTheMoreOfThemNeedACopyDown) {
  const auto on_link = [&](double swap_share) {
    CostModel costs({}, roads_);
    ExpertSplit split(costs, 4096);
    split.begin_layer(layers_[0], 1, idle_, swap_share);
    std::vector<WantedExpert> wanted(64);
    for (ExpertId id = 0; id < wanted.size(); ++id) wanted[id] = {id, 1, false};
    return split.split(wanted, true);
  };
  EXPECT_GT(on_link(0), on_link(0.3));
  EXPECT_GT(on_link(0.3), on_link(1));
}

TEST_F(ExpertPlans, ExpertsThatFitNeitherCacheComeFromTheDrive) {
  const Prediction prediction = forecast(plan(7 * GiB, 8 * GiB), 1);
  EXPECT_EQ(prediction.bottleneck, Road::drive);
  EXPECT_NEAR(static_cast<double>(prediction.traffic[Road::drive]) / GiB, (24.0 - 6 - 8) / 16,
              0.02);
}

TEST_F(ExpertPlans, MissesAreSplitByTheMeasuredBandwidths) {
  const auto for_device = [&](double link, double host, size_t backlog = 0) {
    roads_.link_shared = link;
    roads_.cpu_shared = host;
    CostModel costs({}, roads_);
    ExpertSplit split(costs, 4096);
    split.begin_layer(layers_[0], 1, idle_);
    for (ExpertId id = 0; id < backlog; ++id) split.note_copy(100 + id, layers_[0]);
    std::vector<WantedExpert> wanted(14);
    for (ExpertId id = 0; id < wanted.size(); ++id) wanted[id] = {id, 1, id >= 12};
    const size_t count = split.split(wanted, true);
    EXPECT_TRUE(wanted[0].on_device && wanted[1].on_device);
    return count - 2;
  };
  EXPECT_EQ(for_device(40e9, 40e9), 6);
  EXPECT_EQ(for_device(20e9, 60e9), 3);
  EXPECT_EQ(for_device(1e9, 60e9), 0);
  EXPECT_EQ(for_device(40e9, 40e9, 4), 4);
}

TEST_F(ExpertPlans, TheSplitTrustsTheCopiesUnderWayOverItsForecast) {
  const auto for_device = [&](ExpertId forecast, uint64_t under_way) {
    CostModel costs({}, roads_);
    ExpertSplit split(costs, 4096);
    split.begin_layer(layers_[0], 1, idle_);
    for (ExpertId id = 0; id < forecast; ++id) split.note_copy(100 + id, layers_[0]);
    split.begin_layer(layers_[0], 1, std::array{ExpertSplit::Link{under_way}});
    std::vector<WantedExpert> wanted(12);
    for (ExpertId id = 0; id < wanted.size(); ++id) wanted[id] = {id, 1, false};
    return split.split(wanted, true);
  };
  EXPECT_EQ(for_device(8, 8), 2);
  EXPECT_EQ(for_device(0, 9), 2);
  EXPECT_EQ(for_device(8, 2), 5);
  EXPECT_EQ(for_device(8, 0), 6);
}

// The CPU is quicker than the device can start, but the link has nothing to do for a hit.
TEST_F(ExpertPlans, AQuickCpuTakesEveryMissAndNoHit) {
  roads_.link_shared = 1e12;
  roads_.cpu_shared = roads_.cpu_flops = 1e15;
  CostModel costs({}, roads_);
  ExpertSplit split(costs, 4096);
  for (int layer = 0; layer < 200; ++layer) {
    split.begin_layer(layers_[0], layer, idle_);
    split.end_layer(layer + 1e-6, 1e-6);
  }
  split.begin_layer(layers_[0], 200, idle_);
  std::vector<WantedExpert> wanted{{0, 1, false}, {1, 1, true}, {2, 1, false}};
  ASSERT_EQ(split.split(wanted, true), 1);
  EXPECT_EQ(wanted[0].id, 1);
}

}  // namespace
}  // namespace spillway
