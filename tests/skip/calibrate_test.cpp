#include <gmock/gmock.h>

#include <cmath>

#include "calibrate/ranking.hpp"
#include "calibrate/reference.hpp"

namespace spillway::calibrate {
namespace {

using testing::ElementsAre;

Damage sum_of(const std::vector<double>& damages) {
  return [=](const std::vector<bool>& skipped) {
    double sum = 0;
    for (size_t i = 0; i < damages.size(); ++i) sum += skipped[i] ? damages[i] : 0;
    return sum;
  };
}

TEST(Ranking, GoesByDamagePerByteAndStopsAtTheWantedBytes) {
  const std::vector<uint64_t> bytes{10, 40, 10, 40};
  EXPECT_THAT(rank_blocks(bytes, 100, sum_of({2, 4, 0.5, 12}), 3),
              ElementsAre(Choice{2}, Choice{1}, Choice{0}, Choice{3}));
  EXPECT_THAT(rank_blocks(bytes, 50, sum_of({2, 4, 0.5, 12}), 3),
              ElementsAre(Choice{2}, Choice{1}));
}

TEST(Ranking, KeepsOneOfTwoBlocksThatCoverForEachOther) {
  const auto damage = [](const std::vector<bool>& skipped) {
    return sum_of({1, 2, 3, 4})(skipped) + (skipped[0] && skipped[1] ? 100 : 0);
  };
  EXPECT_THAT(rank_blocks(std::vector<uint64_t>(4, 1), 4, damage, 3),
              ElementsAre(Choice{0}, Choice{2}, Choice{3}, Choice{1}));
}

TEST(Ranking, TakesTogetherTwoBlocksThatCancel) {
  const auto damage = [](const std::vector<bool>& skipped) {
    return sum_of({5, 5, 1, 2})(skipped) - (skipped[0] && skipped[1] ? 9 : 0);
  };
  const std::vector<Choice> pairs{{0, 1}, {2, 3}};
  EXPECT_THAT(rank_blocks(std::vector<uint64_t>(4, 1), 4, damage, 3, pairs),
              ElementsAre(Choice{0, 1}, Choice{2}, Choice{3}));
}

TEST(Ranking, NeverTakesABlockThatBreaksTheModel) {
  EXPECT_THAT(rank_blocks(std::vector<uint64_t>(4, 1), 4, sum_of({NAN, 2, INFINITY, 1}), 3),
              ElementsAre(Choice{3}, Choice{1}));
}

TEST(Ranking, TakesFewTrialsEvenWhenEveryChoiceOutdatesTheRest) {
  size_t trials = 0;
  const auto damage = [&](const std::vector<bool>& skipped) {
    ++trials;
    return std::exp(std::count(skipped.begin(), skipped.end(), true)) - 1;
  };
  EXPECT_EQ(rank_blocks(std::vector<uint64_t>(160, 1), 40, damage, 3).size(), 40);
  EXPECT_LE(trials, 160 + 3 * 40);
}

std::vector<float> logits_of(const std::vector<double>& probabilities, float shift) {
  std::vector<float> logits;
  logits.reserve(probabilities.size());
  for (const double next : probabilities)
    logits.push_back(static_cast<float>(std::log(next)) + shift);
  return logits;
}

TEST(Quality, IsTheTextbookPerplexityDivergenceAndAgreement) {
  const auto whole = logits_of({0.5, 0.25, 0.25}, 3);
  QualityMeter meter;
  meter.add(Expectation(whole), logits_of({0.125, 0.75, 0.125}, -7), 0);
  meter.add(Expectation(whole), whole, 0);
  const double divergence = 0.5 * std::log(4) + 0.25 * std::log(1 / 3.0) + 0.25 * std::log(2);
  EXPECT_NEAR(meter.quality().perplexity, std::sqrt(8 * 2), 1e-5);
  EXPECT_NEAR(meter.quality().kl_divergence, divergence / 2, 1e-5);
  EXPECT_EQ(meter.quality().top_agreement, 0.5);
}

// Each distribution is even over the tail, so that counting it as one token loses nothing.
TEST(Quality, CountsTheTailOfALargeVocabulary) {
  const auto with_first = [](double probability) {
    std::vector<double> all(50'001, (1 - probability) / 50'000);
    all[0] = probability;
    return logits_of(all, 0);
  };
  QualityMeter meter;
  meter.add(Expectation(with_first(0.5)), with_first(0.9), 0);
  EXPECT_NEAR(meter.quality().kl_divergence, 0.5 * std::log(0.5 / 0.9) + 0.5 * std::log(5), 1e-5);
}

TEST(Quality, IsNotFiniteAfterALogitThatIsNotANumber) {
  QualityMeter meter;
  meter.add(Expectation(logits_of({0.5, 0.5}, 0)), std::vector<float>{0, NAN}, 0);
  EXPECT_FALSE(meter.quality().finite());
  EXPECT_TRUE(std::isnan(meter.quality().kl_divergence));
}

}  // namespace
}  // namespace spillway::calibrate
