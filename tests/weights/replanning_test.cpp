// What the plan does when the machine is not what it was at the start.
#include "engine/stored_model.hpp"
#include "stories/stories.hpp"

namespace spillway::test {
namespace {

const std::string small_card = built("lib/test-plugins/faulty-kernels-cpu.so");

// From now on the device has only so many bytes, whatever was planned.
void leave_only(Engine& engine, uint64_t bytes) {
  engine.runtime().plugins().create(choose_plugin(small_card, {{"memory", std::to_string(bytes)}}));
}

TEST_F(Stories, WhenAnotherProgramTakesTheDevicesMemoryWeightsMakeWayAndTheAnswerIsTheSame) {
  for (const bool draft : {false, true}) {
    Keys keys{{"kernels.device", "{plugin: '" + small_card + "', options: {threads: 1}}"},
              {"pass_tokens", "8"}};
    if (draft)
      keys.emplace_back("policies.draft",
                        "{nodes: 4, model: '" + story_model("stories260K") + "'}");
    Engine roomy(story_pipeline("stories-wide-Q4_K_M", {{"pass_tokens", "8"}}));
    Request request = greedy(roomy, 300);
    request.ignore_turn_end = true;

    Engine engine(story_pipeline("stories-wide-Q4_K_M", keys));
    engine.load();
    ASSERT_FALSE(engine.forecast(1).spills);
    leave_only(engine, engine.runtime().device().budget.leased());
    EXPECT_EQ(generate(engine, request).ending->logits_hash,
              generate(roomy, request).ending->logits_hash);
    EXPECT_GT(engine.totals().bytes[Tier::ram], 0);
  }
}

TEST_F(Stories, WhenTooLittleIsLeftTheRequestFailsAndALaterOneRunsOnceItIsBack) {
  Engine engine(story_pipeline("stories260K", {{"kernels.device.plugin", small_card}}));
  Generator generator(engine);
  leave_only(engine, 1000);
  generator.submit(greedy(engine, 4));
  EXPECT_THAT(generator.step().at(0).ending.value().error, testing::HasSubstr("is gone"));
  leave_only(engine, GiB);
  EXPECT_EQ(generate(generator, {greedy(engine, 3)})[0].text, ", there was");
  EXPECT_FALSE(engine.forecast(1).spills);
}

TEST_F(Stories, TheStreamingPluginTakesOverWhenAGrowingContextPushesWeightsToTheDrive) {
  const std::string model = "stories-wide-Q4_K_M";
  Engine roomy(story_pipeline(model, {{"pass_tokens", "8"}}));
  roomy.load();
  const uint64_t just_enough = roomy.runtime().device().budget.leased() + 256 * KiB;
  Engine engine(story_pipeline(model, {{"pass_tokens", "8"},
                                       {"tiers.vram", std::to_string(just_enough)},
                                       {"tiers.host.weights", "0"}}));
  engine.load();
  EXPECT_EQ(engine.stored().drive.plugin().name(), "storage-mmap");
  Request request = greedy(roomy, 400);
  request.ignore_turn_end = true;
  EXPECT_EQ(generate(engine, request).ending->logits_hash,
            generate(roomy, request).ending->logits_hash);
  EXPECT_GT(engine.totals().bytes[Tier::storage], 0);
  EXPECT_EQ(engine.stored().drive.plugin().name(), "storage-uring");
}

}  // namespace
}  // namespace spillway::test
