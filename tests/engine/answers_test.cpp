// The expected text and perplexities are llama.cpp's; see the test data's README.
#include <cmath>

#include "engine/scoring.hpp"
#include "stories/stories.hpp"

namespace spillway::test {
namespace {

struct Expected {
  const char* model;
  size_t characters;
  double perplexity;
  double allowed;
};
constexpr std::array expectations{Expected{"stories260K", 565, 97.72, 0.002},
                                  Expected{"stories-wide-Q8_0", 170, 97.62, 0.01},
                                  Expected{"stories-wide-Q4_K_M", 170, 96.76, 0.01}};

void expect_text(const Pipeline& pipeline, const Expected& expected) {
  Engine engine(pipeline);
  const std::string text =
      std::string(story_start) + generate(engine, greedy(engine, expected.characters / 2)).text;
  EXPECT_EQ(text.substr(0, expected.characters),
            read_file(data_file("stories260K/expected_greedy.txt")).substr(0, expected.characters))
      << expected.model;
}

void expect_perplexity(const Pipeline& pipeline, const Expected& expected) {
  Engine engine(pipeline);
  const std::string text = read_file(data_file("wikitext-2/wiki.test.raw")).substr(0, 40000);
  double sum = 0;
  int count = 0;
  score_chunks(engine, cut_into_chunks(engine.tokenizer(), text, 128, 64),
               [&](std::span<const float> logits, Token next) {
                 sum -= logprobs(logits, next, 0).chosen;
                 ++count;
               });
  EXPECT_EQ(count, 64 * 63);
  EXPECT_NEAR(std::exp(sum / count), expected.perplexity, expected.allowed * expected.perplexity)
      << expected.model;
}

TEST_P(StoriesOnEach, WriteTheExpectedText) {
  for (const Expected& expected : expectations) expect_text(pipeline(expected.model), expected);
}

TEST_P(StoriesOnEach, HaveTheExpectedPerplexity) {
  for (const Expected& expected : expectations) {
    expect_perplexity(pipeline(expected.model), expected);
  }
}

// Passes of eight tokens take the path of decoding, which the host has a share in.
TEST_P(StoriesOnEach, KeepBothWithTheWorkSplitBetweenTwoKernelSets) {
  const Keys split{{"kernels.host.plugin", "kernels-cpu"},
                   {"kernels.host.options.threads", "1"},
                   {"kernels.host.share", "0.5"},
                   {"tiers.device.weights", "200KiB"},
                   {"pass_tokens", "8"}};
  for (const Expected& expected : expectations) {
    expect_text(pipeline(expected.model, split), expected);
    expect_perplexity(pipeline(expected.model, split), expected);
  }
  Engine engine(pipeline("stories260K", split));
  generate(engine, greedy(engine, 4));
  EXPECT_GT(engine.totals().traffic[Road::cpu], 0);
  EXPECT_GT(engine.totals().traffic[Road::link], 0);
}

TEST_P(StoriesOnEach, KeepBothWithAnEightBitCache) {
  const Pipeline small_cache = pipeline(expectations[1].model, {{"kv_cache", "q8"}});
  expect_text(small_cache, expectations[1]);
  expect_perplexity(small_cache, expectations[1]);
}

ON_EACH_KERNEL_SET(StoriesOnEach);

}  // namespace
}  // namespace spillway::test
