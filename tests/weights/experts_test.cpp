#include <gmock/gmock.h>

#include "stories/stories.hpp"

namespace spillway::test {
namespace {

constexpr std::array expert_models{"mixtral", "qwen3moe", "gpt-oss",   "qwen35moe", "gemma4moe",
                                   "glm4moe", "qwen4exp", "glm5-next", "deepseek2"};

// Enough for this many experts on the device.
std::string cache_of(Engine& engine, uint64_t experts, Tier tier = Tier::device) {
  return std::to_string(experts *
                        engine.executor().footprint().tiling().experts[0].slot_bytes(tier));
}

// A prompt that wants every expert, one that wants some, and tokens that vary.
std::vector<uint64_t> hashes(Engine& engine) {
  std::vector<uint64_t> found;
  for (const size_t length : {150, 3}) {
    Request request = random_prompt(length, 24);
    request.sampling = {.temperature = 3, .top_k = 0, .top_p = 1};
    found.push_back(generate(engine, request).ending->logits_hash);
  }
  return found;
}

TEST_P(StoriesOnEach, EveryExpertCacheGivesTheSameLogits) {
  for (const char* model : expert_models) {
    Engine whole(converted_pipeline(model, {}, GetParam()));
    const auto expected = hashes(whole);
    ASSERT_FALSE(whole.executor().memory().store().plan().caches_experts());
    const uint64_t count = whole.executor().memory().store().experts();
    const auto& layers = whole.executor().footprint().tiling().experts;
    const std::string half = cache_of(whole, count / 2);
    const std::vector<Keys> cases{
        {{"tiers.device.experts", cache_of(whole, count - 1)}},
        {{"tiers.device.experts", half}},
        {{"tiers.device.experts", cache_of(whole, layers.size() * layers[0].chosen)}},
        {{"tiers.device.experts", "0"}},
        {{"tiers.device.experts", half}, {"policies.prefetch.plugin", "none"}},
        {{"tiers.device.experts", cache_of(whole, 3)},
         {"tiers.host.experts", cache_of(whole, 4, Tier::ram)}},
        {{"tiers.device.experts", half},
         {"tiers.host.experts", "0"},
         {"tiers.storage.plugin", "storage-mmap"}},
        {{"tiers.device.experts", "0"},
         {"tiers.host.plugin", "none"},
         {"tiers.device.weights", "0"}}};
    for (size_t i = 0; i < cases.size(); ++i) {
      Engine engine(converted_pipeline(model, cases[i], GetParam()));
      EXPECT_EQ(hashes(engine), expected) << model << " " << i;
      const ExpertTotals& totals = engine.totals().experts;
      EXPECT_LT(totals.hits, totals.chosen) << model << " " << i;
    }
  }
}

TEST_F(Stories, TheHostComputesMissedExpertsAsTheDeviceWould) {
  for (const char* model : expert_models) {
    Engine whole(converted_pipeline(model));
    const auto expected = hashes(whole);
    for (const auto& [share, ram] : {std::pair("0.5", "auto"), std::pair("1", "0")}) {
      Engine engine(converted_pipeline(model, {{"tiers.device.experts", cache_of(whole, 3)},
                                               {"tiers.host.experts", ram},
                                               {"kernels.host.plugin", "kernels-cpu"},
                                               {"kernels.host.options.threads", "1"},
                                               {"kernels.host.share", share}}));
      EXPECT_EQ(hashes(engine), expected) << model << " " << share;
      EXPECT_GT(engine.totals().traffic[Road::cpu], 0) << model;
    }
  }
}

TEST_F(Stories, TheHostComputesTheMissesOfAPassOfUpTo512Tokens) {
  Engine whole(converted_pipeline("qwen3moe"));
  const uint64_t count = whole.executor().memory().store().experts();
  const uint64_t bytes = whole.executor().footprint().tiling().experts[0].bytes();
  for (const size_t tokens : {33, 512, 513}) {
    const Request request = random_prompt(tokens, 1);
    Engine engine(
        converted_pipeline("qwen3moe", {{"tiers.device.experts", cache_of(whole, count / 2)},
                                        {"kernels.host.plugin", "kernels-cpu"},
                                        {"kernels.host.options.threads", "1"},
                                        {"kernels.host.share", "1"}}));
    // The traffic of a pass that loads is not counted.
    for (uint32_t seed = 1; seed < 3; ++seed) generate(engine, random_prompt(tokens, 1, seed));
    engine.totals() = {};
    EXPECT_EQ(generate(engine, request).ending->logits_hash,
              generate(whole, request).ending->logits_hash);
    const PassTotals& totals = engine.totals();
    const ExpertTotals& experts = totals.experts;
    const uint64_t missed = experts.chosen - experts.hits - experts.fetched_ahead;
    EXPECT_EQ(totals.traffic[Road::cpu], tokens <= 512 ? missed * bytes : 0) << tokens;
    EXPECT_GT(missed, 0) << tokens;
  }
}

TEST_F(Stories, ATokenThatComesAgainFindsItsExpertsCached) {
  Engine whole(converted_pipeline("qwen3moe"));
  const auto& layers = whole.executor().footprint().tiling().experts;
  const uint64_t per_token = layers.size() * layers[0].chosen;
  Engine engine(
      converted_pipeline("qwen3moe", {{"tiers.device.experts", cache_of(whole, per_token)},
                                      {"policies.prefetch.plugin", "none"}}));
  // What the cache held at first goes before anything that has been used.
  for (int i = 0; i < 2; ++i) {
    engine.totals() = {};
    generate(engine, random_prompt(1, 1));
  }
  EXPECT_EQ(engine.totals().experts.chosen, per_token);
  EXPECT_EQ(engine.totals().experts.hits, per_token);
  EXPECT_EQ(engine.totals().traffic[Road::link], 0);
}

TEST_F(Stories, APromptMovesEachExpertOnceAndLeavesSomeForTheNext) {
  Engine whole(converted_pipeline("qwen3moe"));
  const uint64_t count = whole.executor().memory().store().experts();
  const uint64_t bytes = whole.executor().footprint().tiling().experts[0].bytes();
  Engine engine(
      converted_pipeline("qwen3moe", {{"tiers.device.experts", cache_of(whole, count - 2)}}));
  for (uint32_t seed = 0; seed < 3; ++seed) {
    engine.totals() = {};
    generate(engine, random_prompt(300, 1, seed));
  }
  const PassTotals& totals = engine.totals();
  ASSERT_EQ(totals.steady_passes, 1);
  EXPECT_GT(totals.experts.hits, 0);
  EXPECT_LE(totals.traffic[Road::link], (count - totals.experts.hits) * bytes);
}

TEST_F(Stories, AnExpertThatCannotBeReadEndsItsRequestWithTheFilesName) {
  const TemporaryFolder folder;
  Pipeline pipeline =
      converted_pipeline("qwen3moe", {{"tiers.device.experts", "0"}, {"tiers.host.experts", "0"}});
  const std::filesystem::path copy = folder.path() / "experts.gguf";
  std::filesystem::copy_file(pipeline.model, copy);
  pipeline.model = copy;
  Engine engine(pipeline);
  engine.load();
  std::filesystem::resize_file(copy, 100);
  Generator generator(engine);
  for (int request = 0; request < 2; ++request) {
    generator.submit(random_prompt(5, 5));
    EXPECT_THAT(generator.step().at(0).ending.value().error, testing::HasSubstr("experts.gguf"));
  }
}

TEST_F(Stories, AGrowingContextTakesItsMemoryFromTheExperts) {
  Engine whole(converted_pipeline("qwen3moe", {{"pass_tokens", "4"}}));
  const Request request = random_prompt(8, 600);
  const uint64_t expected = generate(whole, request).ending->logits_hash;
  Executor& executor = whole.executor();
  const uint64_t needed = executor.footprint().chain_demand(1, 608, executor.limits()).bytes +
                          executor.memory().store().plan().main().bytes();

  Engine engine(converted_pipeline(
      "qwen3moe", {{"pass_tokens", "4"}, {"tiers.vram", std::to_string(needed * 9 / 10)}}));
  const Plan& plan = engine.executor().memory().store().plan();
  generate(engine, random_prompt(8, 2, 7));
  const uint64_t at_first = plan.main().cache;
  EXPECT_EQ(generate(engine, request).ending->logits_hash, expected);
  EXPECT_LT(plan.main().cache, at_first);
}

}  // namespace
}  // namespace spillway::test
