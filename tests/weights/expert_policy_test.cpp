// The built-in policy's advice on experts. tests/cli/test_replay.py has its hits on real routing.
#include <gmock/gmock.h>

#include <numeric>

#include "plugin/plugin_loader.hpp"
#include "weights/expert_advisor.hpp"

namespace spillway::test {
namespace {

class ExpertPolicy : public testing::Test {
 protected:
  static constexpr uint32_t layers = 8;
  static constexpr uint32_t count = 16;
  static constexpr uint32_t experts = layers * count;

  ExpertAdvisor::Advice step(uint32_t layer, const std::vector<uint32_t>& demand,
                             const std::vector<spw_expert_guess>& guesses = {}) {
    std::vector<ExpertId> chosen;
    for (uint32_t i = 0; i < count; ++i) {
      if (demand[i] > 0) chosen.push_back(layer * count + i);
    }
    advisor.begin_step(chosen);
    return advisor.advise({.first = layer * count,
                           .count = count,
                           .next_count = layer + 1 < layers ? count : 0,
                           .chosen = 1,
                           .tokens = std::reduce(demand.begin(), demand.end()),
                           .demand = demand.data(),
                           .device_slots = device_slots.data(),
                           .host_slots = host_slots.data(),
                           .device_slot_count = 2 * size_t{count},
                           .host_slot_count = host_slot_count,
                           .guesses = guesses.data(),
                           .guess_count = guesses.size()});
  }

  void repeat(size_t passes, const std::vector<uint32_t>& demand) {
    for (size_t i = 0; i < passes * layers; ++i) step(i % layers, demand);
  }

  static std::vector<uint32_t> token_choosing(uint32_t expert) {
    std::vector<uint32_t> demand(count);
    demand[expert] = 1;
    return demand;
  }

  bool outranks(ExpertId one, ExpertId other) const {
    return advisor.score(one, Tier::device) > advisor.score(other, Tier::device) &&
           advisor.score(one, Tier::ram) > advisor.score(other, Tier::ram);
  }

  PluginLoader plugins;
  PrefetchPolicy policy{plugins.create(choose_plugin("prefetch-policy"))};
  ExpertAdvisor advisor{experts, &policy};
  std::vector<uint32_t> device_slots = std::vector<uint32_t>(experts, SPW_NO_SLOT);
  std::vector<uint32_t> host_slots = device_slots;
  size_t host_slot_count = 0;
};

TEST_F(ExpertPolicy, ANewFavouriteSoonOutranksAnOldOneInBothCaches) {
  repeat(2000, token_choosing(3));
  repeat(1, token_choosing(5));
  EXPECT_TRUE(outranks(5, 4));
  repeat(60, token_choosing(5));
  EXPECT_TRUE(outranks(5, 3));
}

TEST_F(ExpertPolicy, OfTwoAlikeTheOneThatRamHoldsTooLeavesTheDeviceFirst) {
  host_slots[2] = host_slots[3] = 0;
  repeat(2, token_choosing(3));
  EXPECT_LT(advisor.score(2, Tier::device), advisor.score(1, Tier::device));
  EXPECT_EQ(advisor.score(2, Tier::ram), advisor.score(1, Tier::ram));
  EXPECT_TRUE(outranks(3, 1));
}

TEST_F(ExpertPolicy, WithoutRoomForSecondCopiesANewcomerStaysOnlyFromItsSecondUse) {
  const auto stays = [&](uint32_t newcomer) {
    host_slots[newcomer] = 0;
    step(0, token_choosing(newcomer));
    return advisor.score(newcomer, Tier::device) > advisor.score(1, Tier::device);
  };
  repeat(1, token_choosing(1));
  repeat(20, token_choosing(0));
  host_slot_count = experts - 2 * count;
  EXPECT_FALSE(stays(3));
  EXPECT_GT(advisor.score(3, Tier::ram), advisor.score(1, Tier::ram));
  EXPECT_TRUE(stays(3));
  host_slot_count = experts - count;
  EXPECT_TRUE(stays(4));
}

TEST_F(ExpertPolicy, ALongPromptLeavesWhatDecodingHasLearnt) {
  repeat(50, token_choosing(3));
  std::vector<uint32_t> prompt(count, 20);
  prompt[3] = 0;
  prompt[7] = 200;
  repeat(64, prompt);
  EXPECT_TRUE(outranks(3, 7));
  EXPECT_TRUE(outranks(7, 8));
}

// By recency, all of the layer that has just run would outrank all of the one that comes next.
TEST_F(ExpertPolicy, APromptDoesNotEvictTheExpertsThatItWantsNext) {
  std::vector<uint32_t> prompt(count, 30);
  prompt[7] = 60;
  repeat(1, prompt);
  for (uint32_t layer = 0; layer + 1 < layers; ++layer) {
    const ExpertAdvisor::Advice advice = step(layer, prompt);
    EXPECT_EQ(advice.certain, count);
    EXPECT_TRUE(outranks((layer + 1) * count + 7, layer * count));
  }
}

TEST_F(ExpertPolicy, EarlierRunsRankTheExpertsThatThisRunHasNotChosen) {
  std::vector<float> shares(experts, 0.01F);
  shares[9] = shares[count + 9] = 0.8F;
  advisor.set_popularity(shares);
  repeat(20, token_choosing(3));
  EXPECT_TRUE(outranks(9, 10));
  EXPECT_TRUE(outranks(3, count + 9));
}

TEST_F(ExpertPolicy, SureGuessesAreReadInOrderAndKeptUntilTheirLayer) {
  device_slots[17] = 0;
  host_slots[40] = 0;  // may still be on its way
  const ExpertAdvisor::Advice advice =
      step(0, token_choosing(3), {{17, 1, 0.99F}, {40, 2, 0.9F}, {20, 1, 0.6F}, {60, 3, 0.05F}});
  EXPECT_THAT(std::vector(advice.read.begin(), advice.read.end()), testing::ElementsAre(40, 20));
  EXPECT_TRUE(outranks(40, 41));
}

}  // namespace
}  // namespace spillway::test
