// Which GPUs are used, and what happens when one of them fails.
#include <gmock/gmock.h>

#include "several.hpp"
#include "stories/dice.hpp"
#include "support/refusals.hpp"

namespace spillway::test {
namespace {

Pipeline spilling(Keys keys) {
  keys.insert(keys.begin(), {{"kernels.device.share", "0.5"},
                             {"pass_tokens", "32"},
                             {"tiers.device.weights", "20KiB"},
                             {"tiers.device.experts", "30KiB"}});
  return several("lazy", "qwen35moe", keys);
}

std::vector<uint32_t> numbers_of(Engine& engine) {
  std::vector<uint32_t> numbers;
  for (const DeviceUse& use : engine.devices()) numbers.push_back(use.number);
  return numbers;
}

TEST(Gpus, AllAreUsedByDefaultAndAListChooses) {
  Engine all(spilling({}));
  EXPECT_THAT(numbers_of(all), testing::ElementsAre(0, 1, 2));
  Engine chosen(spilling({{"kernels.device.options.gpu", "[2, 0]"}}));
  EXPECT_THAT(numbers_of(chosen), testing::ElementsAre(2, 0));
  expect_plain_logits(chosen, "qwen35moe", random_prompt(40, 5));
  Engine one(spilling({{"kernels.device.options.gpu", "1"}}));
  EXPECT_THAT(numbers_of(one), testing::ElementsAre(1));
}

TEST(Gpus, OneThatIsLeftOutSaysWhy) {
  const auto reasons = [](const Pipeline& pipeline) {
    Engine engine(pipeline);
    expect_plain_logits(engine, "qwen35moe", random_prompt(40, 5));
    EXPECT_EQ(engine.devices().size() + engine.report().left_out.size(), 3);
    return engine.report().left_out;
  };
  EXPECT_THAT(reasons(several("lazy", "qwen35moe", {})),
              testing::Contains("GPU 2 is left out: the model fits on GPU 0."));
  EXPECT_THAT(reasons(spilling({{"kernels.device.options.others_are_busy", "true"}})),
              testing::Contains("GPU 1 is left out: other programs hold its memory."));
  EXPECT_THAT(reasons(spilling({{"kernels.device.options.others_fail", "true"}})),
              testing::Contains("GPU 2 is left out: GPU 2 was made to fail."));
  EXPECT_THAT(reasons(spilling({{"tiers.vram", "[auto, 8KiB, auto]"}})),
              testing::ElementsAre(testing::StartsWith("GPU 1 is left out: it has 8")));
}

TEST(Gpus, ListsThatDoNotMatchTheDevicesAreRefused) {
  const auto refusal = [](const Keys& keys) { return refusal_of([&] { Engine(spilling(keys)); }); };
  EXPECT_THAT(refusal({{"tiers.vram", "[1MiB, 1MiB, 1MiB, 1MiB]"}}),
              testing::HasSubstr("lists 4 sizes, and there are 3 devices"));
  EXPECT_THAT(refusal({{"kernels.device", "{count: 3, options: {memory: [9MiB, 8MiB]}}"}}),
              testing::HasSubstr("memory lists 2 values"));
  EXPECT_THAT(refusal({{"kernels.device.options.gpu", "[0, 3]"}}),
              testing::HasSubstr("choose auto, or from 0 to 2"));
  EXPECT_THAT(refusal({{"kernels.device.count", "9"}}), testing::HasSubstr("from 1 to 8"));
}

TEST(Gpus, WhenAnotherProgramHoldsTheSecondOnesMemoryOnlyThatOneMakesWay) {
  const auto weights_with = [](uint64_t taken) {
    Engine engine(
        spilling({{"kernels.device.options.memory", "[24MiB, 4MiB]"}, {"pass_tokens", "8"}}));
    engine.runtime().devices()[1]->kernels.run({}, {static_cast<std::byte*>(nullptr), taken});
    expect_plain_logits(engine, "qwen35moe", random_prompt(40, 5));
    return std::pair(engine.devices()[0].weight_bytes, engine.devices()[1].weight_bytes);
  };
  const auto [main, second] = weights_with(0);
  for (const uint64_t left : {uint64_t{0}, 100 * KiB}) {
    EXPECT_THAT(weights_with(4 * MiB - left), testing::Pair(main, testing::Lt(second))) << left;
  }
}

TEST(Gpus, AFaultOnOneEndsItsRequestsAndLeavesLaterOnesRight) {
  const Request request = random_prompt(70, 12);
  Engine plain(converted_pipeline("qwen35moe"));
  const uint64_t expected = generate(plain, request).ending->logits_hash;
  for (uint32_t seed = first_seed(8); seed < first_seed(8) + 8; ++seed) {
    Dice dice(seed);
    Engine engine(spilling({{"kernels.device.options.gpu", "[0, 1, 2]"}}));
    Generator generator(engine);
    const size_t faulty = 1 + dice.below(2);
    engine.runtime().devices()[faulty]->kernels.run({}, {}, 1 + dice.below(20));
    std::vector<Ending> endings;
    for (int round = 0; round < 2; ++round) {
      generator.submit(request);
      while (!generator.idle()) {
        for (const Output& output : generator.step()) {
          if (output.ending) endings.push_back(*output.ending);
        }
      }
    }
    EXPECT_THAT(endings[0].error,
                testing::HasSubstr(fmt::format("GPU {} was made to fail", faulty)));
    EXPECT_EQ(endings[1].logits_hash, expected) << seed;
  }
}

}  // namespace
}  // namespace spillway::test
