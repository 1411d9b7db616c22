// Where a weight lives never changes a bit of the logits.
#include "base/units.hpp"
#include "stories/stories.hpp"
#include "support/refusals.hpp"

namespace spillway::test {
namespace {

constexpr std::string_view long_start =
    "Once upon a time, there was a little dog named Max. He liked to run in the park and";

struct Served {
  uint64_t hash = 0;
  TierBytes bytes;
};

Served serve(const Pipeline& pipeline, uint64_t tokens = 6) {
  Engine engine(pipeline);
  const uint64_t hash = generate(engine, greedy(engine, tokens, long_start)).ending->logits_hash;
  return {hash, engine.totals().bytes};
}

Keys joined(Keys keys, const Keys& more) {
  keys.insert(keys.end(), more.begin(), more.end());
  return keys;
}

Keys budgets(const std::string& device, const std::string& host) {
  return {{"tiers.device.weights", device}, {"tiers.host.weights", host}};
}

TEST_P(StoriesOnEach, GiveTheSameLogitsFromEveryTier) {
  for (const std::string model : {"stories260K", "stories-wide-Q4_K_M"}) {
    for (const Keys& tiling :
         {Keys{}, Keys{{"tiers.tile", "16KiB"}, {"tiers.device.ring", "48KiB"}}}) {
      SCOPED_TRACE(model + (tiling.empty() ? "" : " in small tiles"));
      const auto from = [&](const Keys& keys) {
        return serve(pipeline(model, joined(tiling, keys)));
      };
      const Served resident = from({});
      const uint64_t all = resident.bytes[Tier::device];
      EXPECT_EQ(resident.bytes, (TierBytes{{all, 0, 0}}));

      const Served host = from(budgets("0", "auto"));
      EXPECT_EQ(host.hash, resident.hash);
      EXPECT_EQ(host.bytes, (TierBytes{{0, all, 0}}));

      const Served storage = from(budgets("0", "0"));
      EXPECT_EQ(storage.hash, resident.hash);
      EXPECT_EQ(storage.bytes, (TierBytes{{0, 0, all}}));

      const Served split = from(budgets("200KiB", "200KiB"));
      EXPECT_EQ(split.hash, resident.hash);
      EXPECT_THAT(split.bytes.values, testing::Each(testing::Gt(0)));
      EXPECT_LE(split.bytes[Tier::device], 6 * 200 * KiB);
      EXPECT_LE(split.bytes[Tier::ram], 6 * 200 * KiB);
    }
  }
}

TEST_P(StoriesOnEach, GiveTheSameLogitsWithEveryPrefetchStrategyAndStoragePlugin) {
  const uint64_t expected = serve(pipeline("stories260K")).hash;
  for (const Keys& keys : {Keys{{"policies.prefetch.plugin", "none"}},
                           Keys{{"policies.prefetch.options.strategy", "none"}},
                           Keys{{"policies.prefetch.options.strategy", "double-buffer"}},
                           Keys{{"tiers.storage.plugin", "storage-mmap"}},
                           Keys{{"tiers.storage.options.unsafe_in_place", "true"}},
                           Keys{{"tiers.host.plugin", "none"}}}) {
    EXPECT_EQ(serve(pipeline("stories260K", joined(budgets("300KiB", "300KiB"), keys))).hash,
              expected)
        << keys[0].first << ": " << keys[0].second;
  }
}

TEST_F(Stories, DifferentLogitsHaveDifferentHashes) {
  EXPECT_NE(serve(story_pipeline("stories-wide-Q8_0")).hash,
            serve(story_pipeline("stories-wide-Q4_K_M")).hash);
}

TEST_F(Stories, AGrowingCacheEvictsWeightsAndLaterGivesTheirPlaceBack) {
  const std::string model = "stories-wide-Q4_K_M";
  Engine roomy(story_pipeline(model));
  Request request = greedy(roomy, 400);
  request.ignore_turn_end = true;
  Engine tight(story_pipeline(model, {{"tiers.vram", "6MiB"}, {"pass_tokens", "8"}}));
  const auto resident = [&] {
    return tight.executor().memory().store().plan().weights[Tier::device];
  };

  tight.load();
  const uint64_t at_first = resident();
  EXPECT_EQ(generate(tight, request).ending->logits_hash,
            generate(roomy, request).ending->logits_hash);
  EXPECT_LT(resident(), at_first);
  EXPECT_EQ(generate(tight, greedy(tight, 4)).ending->logits_hash,
            generate(roomy, greedy(roomy, 4)).ending->logits_hash);
  EXPECT_EQ(resident(), at_first);
}

TEST_F(Stories, ContextThatIsNotUsedTakesNoMemory) {
  const auto resident = [](const char* context) {
    Engine engine(
        story_pipeline("stories-wide-Q8_0", {{"tiers.vram", "8MiB"}, {"context", context}}));
    engine.load();
    return engine.executor().memory().store().plan().weights[Tier::device];
  };
  EXPECT_EQ(resident("131072"), resident("128"));
}

TEST_F(Stories, TheCpuSharesAWidePassOnlyWhereTheLinkIsNarrow) {
  Engine plain(story_pipeline("stories260K"));
  const auto cpu_bytes = [&](double link, uint64_t tokens) {
    Engine engine(
        story_pipeline("stories260K", {{"tiers.device.weights", "0"},
                                       {"tiers.vram", "48MiB"},
                                       {"kernels.host", "{plugin: kernels-cpu, share: 0.9}"}}));
    engine.load();
    engine.executor().memory().costs().bandwidths = {1e12, 1e14, link, 1e9, 1e9, link, 1e9};
    // Each token gives logits, as in a draft's tree.
    const std::vector<Token> prompt = random_prompt(tokens, 1).prompt;
    std::vector<std::vector<float>> logits;
    for (Engine* each : {&plain, &engine}) {
      Sequence sequence(each->executor().cache());
      each->executor().run({{{&sequence, prompt, tokens}}});
      const std::span<const float> last = each->executor().logits(tokens - 1);
      logits.emplace_back(last.begin(), last.end());
    }
    EXPECT_EQ(logits[0], logits[1]);
    return engine.totals().traffic[Road::cpu];
  };
  EXPECT_GT(cpu_bytes(1e6, 20), 0);
  EXPECT_EQ(cpu_bytes(1e10, 20), 0);
  // Its activations would outweigh the weights.
  EXPECT_EQ(cpu_bytes(1e6, 400), 0);
}

TEST_F(Stories, AModelThatFitsIsLoadedOnceWithProgress) {
  std::vector<std::pair<uint64_t, uint64_t>> reports;
  const auto record = [&](std::string_view, uint64_t done, uint64_t total) {
    reports.emplace_back(done, total);
  };
  Engine engine(story_pipeline("stories260K"), {.progress = record});
  generate(engine, greedy(engine, 100));
  const uint64_t bytes = engine.executor().footprint().tiling().bytes;
  ASSERT_GT(reports.size(), 10);
  EXPECT_TRUE(std::ranges::is_sorted(reports));
  EXPECT_EQ(reports.back(), std::pair(bytes, bytes));
  EXPECT_EQ(engine.totals().steady_passes, 99);
  EXPECT_EQ(engine.totals().traffic[Road::link], 0);
}

TEST_F(Stories, ABudgetThatIsTooSmallSaysWhatIsNeeded) {
  EXPECT_THAT(refusal_of([] {
                Engine(story_pipeline("stories260K", {{"tiers.vram", "20KiB"}}));
              }),
              has_all({"VRAM", "needs at least"}));
}

TEST_F(Stories, AFileThatShrinksEndsTheRequestWithItsNameAndTheGeneratorLivesOn) {
  const TemporaryFolder folder;
  const std::string original = read_file(story_model("stories260K"));
  write_file(folder / "model.gguf", original);
  Pipeline streamed = story_pipeline("stories260K", budgets("0", "0"));
  streamed.model = folder / "model.gguf";
  Engine engine(streamed);
  Generator generator(engine);
  generator.submit(greedy(engine, 100));
  generator.step();
  std::filesystem::resize_file(folder / "model.gguf", original.size() / 2);

  std::optional<Ending> ending;
  while (!generator.idle()) {
    for (const Output& output : generator.step()) ending = output.ending;
  }
  EXPECT_EQ(ending.value().reason, Ending::Reason::error);
  EXPECT_THAT(ending->error, has_all({"model.gguf"}));
  EXPECT_EQ(engine.executor().cache().used()[StateKind::full], 0);
}

ON_EACH_KERNEL_SET(StoriesOnEach);

}  // namespace
}  // namespace spillway::test
