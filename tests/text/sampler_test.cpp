#include "text/sampler.hpp"

#include <cmath>
#include <random>

#include "base/error.hpp"
#include "support/files.hpp"
#include "vocabularies.hpp"

namespace spillway::test {
namespace {

SamplingSettings untruncated() { return {.temperature = 1, .top_k = 0, .top_p = 1}; }

std::vector<float> logits_of(std::vector<float> probabilities) {
  for (float& value : probabilities) value = std::log(value) + 7;
  return probabilities;
}

// Each token's share must lie within four standard deviations of its weight's.
void expect_shares(const SamplingSettings& settings, const std::vector<double>& weights) {
  const std::vector<float> logits = logits_of({0.1F, 0.4F, 0.05F, 0.3F, 0.15F});
  constexpr size_t draws = 20'000;
  Sampler sampler(settings);
  std::vector<double> counts(logits.size());
  for (size_t step = 0; step < draws; ++step) ++counts.at(sampler.sample(logits, {}, step));
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  for (size_t token = 0; token < logits.size(); ++token) {
    const double share = weights[token] / total;
    EXPECT_NEAR(counts[token], draws * share, 4 * std::sqrt(draws * share * (1 - share))) << token;
  }
}

TEST(Sampler, DrawsFromTheSoftmax) { expect_shares(untruncated(), {10, 40, 5, 30, 15}); }

TEST(Sampler, NeverDrawsASuppressedTokenWhateverItsBias) {
  SamplingSettings settings = untruncated();
  settings.suppressed = {1, 4};
  settings.logit_bias = {{4, 100}};
  expect_shares(settings, {10, 0, 5, 30, 0});
  expect_shares({.temperature = 1, .top_k = 2, .top_p = 1, .suppressed = {1}}, {0, 0, 0, 30, 15});
  expect_shares({.temperature = 0, .suppressed = {1}}, {0, 0, 0, 1, 0});
}

TEST(Sampler, SquaresTheOddsAtHalfTheTemperature) {
  expect_shares({.temperature = 0.5F, .top_k = 40, .top_p = 1}, {100, 1600, 25, 900, 225});
}

TEST(Sampler, KeepsWhatEachCutAllows) {
  expect_shares({.temperature = 1, .top_k = 2, .top_p = 1}, {0, 40, 0, 30, 0});
  expect_shares({.temperature = 1, .top_k = 0, .top_p = 0.75F}, {0, 40, 0, 30, 15});
  expect_shares({.temperature = 1, .top_k = 3, .top_p = 0.75F}, {0, 40, 0, 30, 0});
  expect_shares({.temperature = 1, .top_k = 0, .top_p = 1, .min_p = 0.2F}, {10, 40, 0, 30, 15});
  expect_shares({.temperature = 1, .top_k = 0, .top_p = 0}, {0, 1, 0, 0, 0});
}

TEST(Sampler, FindsANucleusOfHundredsOfTokens) {
  const std::vector<float> flat(1000, 1);
  Sampler sampler({.temperature = 1, .top_k = 0, .top_p = 0.2995F});
  Token highest = 0;
  for (size_t step = 0; step < 3000; ++step)
    highest = std::max(highest, sampler.sample(flat, {}, step));
  EXPECT_EQ(highest, 299);
}

TEST(Sampler, GivesTheSameTokensInAnyOrderAndOthersForAnotherSeed) {
  const std::vector<float> flat(1000, 0);
  const auto draw = [&](uint64_t seed, bool backwards) {
    Sampler sampler({.seed = seed});
    std::vector<Token> tokens(50);
    for (size_t turn = 0; turn < tokens.size(); ++turn) {
      const size_t step = backwards ? tokens.size() - 1 - turn : turn;
      tokens[step] = sampler.sample(flat, {}, step);
    }
    return tokens;
  };
  EXPECT_EQ(draw(1, false), draw(1, true));
  EXPECT_NE(draw(1, false), draw(2, false));
}

TEST(Sampler, PicksTheHighestLogitPlusNoise) {
  std::vector<float> logits(5000);
  for (size_t token = 0; token < logits.size(); ++token)
    logits[token] = static_cast<float>(token % 4);
  Sampler sampler(untruncated());
  for (size_t step = 0; step < 20; ++step) {
    std::vector<float> noisy = logits;
    for (Token token = 0; token < 5000; ++token) noisy[token] += gumbel_noise(0, step, token);
    EXPECT_EQ(sampler.sample(logits, {}, step),
              std::max_element(noisy.begin(), noisy.end()) - noisy.begin());
  }
}

TEST(Sampler, PenalisesRepeatsInsideTheWindow) {
  const std::vector<Token> history = {0, 1, 1};
  const auto pick = [&](const std::vector<float>& logits, int32_t window) {
    return Sampler({.temperature = 0, .repeat_penalty = 2, .repeat_window = window})
        .sample(logits, history, 0);
  };
  EXPECT_EQ(pick({3, 4, 2.5F}, 2), 0);
  EXPECT_EQ(pick({3, 4, 2.5F}, -1), 2);
  EXPECT_EQ(pick({3, 4, 1.9F}, -1), 1);  // once, however often it occurs
  EXPECT_EQ(pick({-1, -1, -1.5F}, 3), 2);
}

TEST(Sampler, CountsOnlyGeneratedTokensForOpenAisPenalties) {
  const std::vector<Token> history = {2, 0, 0, 1};
  Sampler sampler({.temperature = 0, .presence_penalty = 0.5F, .frequency_penalty = 1});
  EXPECT_EQ(sampler.sample(std::vector{2.4F, 1.4F, 0.0F}, history, 3), 2);
  EXPECT_EQ(sampler.sample(std::vector{2.6F, 1.4F, 0.0F}, history, 3), 0);
  EXPECT_EQ(sampler.sample(std::vector{2.4F, 1.6F, 0.0F}, history, 3), 1);
}

TEST(Sampler, AddsTheBias) {
  const std::vector<float> logits = {1, 2, 3};
  EXPECT_EQ(Sampler({.temperature = 0, .logit_bias = {{0, 1.5F}, {2, -100}}}).sample(logits, {}, 0),
            0);
  EXPECT_REFUSAL(Sampler({.logit_bias = {{3, 1}}}).sample(logits, {}, 0), "token 3");
}

TEST(Sampler, FailsOnANanAnywhere) {
  for (const SamplingSettings& settings : {SamplingSettings{.temperature = 0}, {}, untruncated()}) {
    for (const size_t place : {0, 517, 1000}) {
      std::vector<float> logits(1001, 0);
      logits[place] = NAN;
      EXPECT_REFUSAL(Sampler(settings).sample(logits, {}, 0), fmt::format("token {} ", place));
    }
  }
}

TEST(Sampler, RefusesSettingsOutOfRange) {
  EXPECT_REFUSAL(Sampler({.temperature = -1}), "temperature is -1");
  EXPECT_REFUSAL(Sampler({.temperature = NAN}), "temperature is nan");
  EXPECT_REFUSAL(Sampler({.top_k = -2}), "top_k is -2");
  EXPECT_REFUSAL(Sampler({.top_p = 1.5F}), "top_p is 1.5");
  EXPECT_REFUSAL(Sampler({.repeat_penalty = 0}), "repeat_penalty is 0");
}

TEST(TopLogits, AgreeWithAStableSort) {
  std::mt19937 random(1);
  std::vector<float> logits(10'007);
  for (float& logit : logits) logit = static_cast<float>(random() % 3000);
  std::vector<Token> order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](Token a, Token b) { return logits[a] > logits[b]; });
  for (const size_t count : {1, 40, 20'000}) {
    std::vector<ScoredToken> best;
    top_logits(logits, count, best);
    ASSERT_EQ(best.size(), std::min(count, logits.size()));
    for (size_t rank = 0; rank < best.size(); ++rank) ASSERT_EQ(best[rank].token, order[rank]);
  }
}

TEST(Logprobs, AreTheLogarithmsOfTheProbabilities) {
  const Logprobs result = logprobs(logits_of({0.2F, 0.5F, 0.3F}), 0, 2);
  EXPECT_NEAR(result.chosen, std::log(0.2), 1e-5);
  ASSERT_EQ(result.top.size(), 2);
  EXPECT_EQ(result.top[1].token, 2);
  EXPECT_NEAR(result.top[1].score, std::log(0.3), 1e-5);
}

}  // namespace
}  // namespace spillway::test
