// Several devices give the logits of one.
#include <gmock/gmock.h>

#include "model/synth.hpp"
#include "several.hpp"
#include "stories/dice.hpp"

namespace spillway::test {
namespace {

std::string list_of(size_t count, const std::function<std::string()>& item) {
  std::string list = "[" + item();
  while (--count > 0) list += ", " + item();
  return list + "]";
}

Keys random_machine(Dice& dice, size_t count) {
  Keys keys{
      {"kernels.device.count", std::to_string(count)},
      {"kernels.device.share", dice.one_of({"auto", "0.3", "0.6", "1"})},
      {"pass_tokens", dice.one_of({"7", "64", "4096"})},
      {"tiers.vram", list_of(count,
                             [&] {
                               return dice.one_of({"1100KiB", "1700KiB", "4MiB"});
                             })},
      {"tiers.device.weights", dice.one_of({"auto", "0", "15KiB", "40KiB"})},
      {"tiers.host.weights", dice.one_of({"auto", "20KiB"})},
      {"tiers.device.experts", dice.one_of({"auto", "12KiB", "30KiB"})},
      {"tiers.host.experts", dice.one_of({"auto", "0", "90KiB"})},
      {"tiers.storage.plugin", dice.one_of({"storage-mmap", "[storage-uring, storage-mmap]"})}};
  if (dice.below(2) == 0) {
    keys.insert(keys.end(), {{"kernels.host.plugin", "kernels-cpu"},
                             {"kernels.host.options.threads", "1"},
                             {"kernels.host.share", "0.3"}});
  }
  if (dice.below(2) == 0) keys.emplace_back("policies.draft", "{plugin: draft-lookup, nodes: 5}");
  return keys;
}

class OnSeveral : public testing::TestWithParam<std::string> {};

TEST_P(OnSeveral, FeaturesTogetherGiveTheLogitsOfOne) {
  const uint32_t trials = (GetParam() == "cpu" ? 2 : 1) * converted_model_names.size();
  int shared = 0;
  for (uint32_t seed = first_seed(trials); seed < first_seed(trials) + trials; ++seed) {
    Dice dice(seed);
    const std::string model = converted_model_names[seed % converted_model_names.size()];
    const size_t count = 2 + dice.below(2);
    Keys keys = random_machine(dice, count);
    if (dice.below(4) == 0) {
      keys.insert(keys.end(), {{"policies.draft.model", converted_model_path(model)},
                               {"policies.draft.device", std::to_string(dice.below(count))}});
    }
    SCOPED_TRACE(fmt::format("seed {}, {}: {}", seed, model, testing::PrintToString(keys)));
    std::optional<Engine> engine;
    try {
      engine.emplace(several(GetParam(), model, keys));
    } catch (const Failure& failure) {
      EXPECT_THAT(failure.what(), testing::ContainsRegex("budget leaves|more than half"));
      continue;
    }
    Engine plain(converted_pipeline(model));
    Generator generator(*engine);
    for (int round = 0; round < 2; ++round) {
      std::vector<Request> batch(1 + dice.below(3));
      for (Request& request : batch) {
        request = random_prompt(1 + dice.below(std::min<size_t>(engine->context() - 40, 170)),
                                1 + dice.below(20), dice.below(2));
      }
      const std::vector<Output> outputs = generate(generator, batch);
      for (size_t i = 0; i < batch.size(); ++i) {
        EXPECT_EQ(outputs[i].ending->logits_hash, generate(plain, batch[i]).ending->logits_hash);
      }
    }
    shared += bytes_computed(engine->devices()[1]) > 0 ? 1 : 0;
  }
  EXPECT_GT(shared, trials / 2);
}

TEST_P(OnSeveral, StreamedTilesCrossEveryLinkByItsShare) {
  Engine engine(several(GetParam(), "gemma3",
                        {{"kernels.device.count", "2"},
                         {"kernels.device.share", "0.25"},
                         {"tiers.tile", "2KiB"},
                         {"tiers.device.weights", "0"}}));
  expect_plain_logits(engine, "gemma3", random_prompt(20, 10));
  const std::vector<DeviceUse> uses = engine.devices();
  EXPECT_EQ(uses[0].traffic[Road::link] + uses[1].traffic[Road::link],
            engine.totals().traffic[Road::link]);
  EXPECT_NEAR(
      static_cast<double>(uses[1].traffic[Road::link]) / engine.totals().traffic[Road::link], 0.25,
      0.02);
}

TEST_P(OnSeveral, TheirCachesAreOneAndReadNothingWhenAllExpertsFit) {
  const Footprint whole = Engine(converted_pipeline("qwen3moe")).executor().footprint();
  const ExpertPools pools(whole.tiling().experts);
  const uint64_t quarter = pools.pools[0].experts / 4;
  Engine engine(several(
      GetParam(), "qwen3moe",
      {{"kernels.device.count", "3"},
       {"kernels.device.share", "0.66"},
       {"tiers.device.experts", std::to_string(quarter * pools.pools[0].slot_bytes[Tier::device])},
       {"tiers.host.experts",
        std::to_string((quarter + 2) * pools.pools[0].slot_bytes[Tier::ram])}}));
  engine.load();
  engine.finish_loading();
  engine.totals() = {};
  expect_plain_logits(engine, "qwen3moe", random_prompt(5, 60));
  EXPECT_EQ(engine.totals().experts.bytes_read, 0);
  EXPECT_EQ(engine.forecast(1).device_experts, 3 * quarter);
  for (const DeviceUse& use : engine.devices()) {
    EXPECT_GT(use.traffic[Road::link], 0) << use.number;
    EXPECT_GT(use.traffic[Road::device], 0) << use.number;
  }
}

TEST_P(OnSeveral, OverANarrowLinkAPromptFetchesTheWeightsAndDecodingDoesNot) {
  Engine engine(several(
      GetParam(), "gemma3",
      {{"kernels.device.count", "2"}, {"tiers.tile", "2KiB"}, {"tiers.device.weights", "60KiB"}}));
  engine.executor().memory().costs().bandwidths = {.device = 1e9,
                                                   .device_flops = 1e11,
                                                   .link = 1e7,
                                                   .secondary = {{1e9, 1e11, 1e6}},
                                                   .all_links = 1e7};
  engine.load();
  const uint64_t held = engine.devices()[1].weight_bytes;
  ASSERT_GT(held, 0);
  engine.totals() = {};
  expect_plain_logits(engine, "gemma3", random_prompt(300, 1));
  EXPECT_EQ(bytes_computed(engine.devices()[1]), 0);
  EXPECT_GE(engine.totals().traffic[Road::link], held);
  EXPECT_EQ(engine.totals().traffic[Road::drive], 0);
  engine.totals() = {};
  expect_plain_logits(engine, "gemma3", random_prompt(1, 4, 2));
  EXPECT_EQ(engine.devices()[1].traffic[Road::device], 4 * held);
}

TEST_P(OnSeveral, ALongPromptDividedByTokensGivesTheLogitsOfOne) {
  constexpr uint32_t trials = 9;
  for (uint32_t seed = first_seed(trials); seed < first_seed(trials) + trials; ++seed) {
    Dice dice(seed);
    const std::string model = std::array{"gemma3", "gemma4", "qwen35"}[seed % 3];
    const Keys keys{{"kernels.device.count", dice.one_of({"2", "3"})},
                    {"kernels.device.share", dice.one_of({"0.3", "0.6", "1"})},
                    {"tiers.tile", "2KiB"},
                    {"tiers.device.ring", dice.one_of({"auto", "2KiB"})},
                    {"tiers.device.weights", dice.one_of({"0", "15KiB", "40KiB"})}};
    SCOPED_TRACE(fmt::format("seed {}, {}: {}", seed, model, testing::PrintToString(keys)));
    Engine engine(several(GetParam(), model, keys));
    engine.load();
    expect_plain_logits(engine, model, random_prompt(600 + dice.below(200), 3, seed));
    EXPECT_GT(engine.executor().prediction(600).shares[1].tokens, 0);
  }
}

TEST_P(OnSeveral, ADividedPassLoadsTheTilesThatItsContextHasPushedOut) {
  const TemporaryFolder folder;
  synthesize({.shape = "tiny-llama", .mix = "F16", .layers = 32}, folder / "deep.gguf");
  const auto deep = [&](Pipeline pipeline) {
    pipeline.model = folder / "deep.gguf";
    pipeline.context = 2048;
    return pipeline;
  };
  Engine plain(deep(converted_pipeline("")));
  const Request request = random_prompt(1150, 2);
  const uint64_t expected = generate(plain, request).ending->logits_hash;
  for (const char* vram : {"[44MiB, 40MiB]", "[44MiB, 16MiB]"}) {
    Engine engine(deep(several(GetParam(), "",
                               {{"kernels.device.count", "2"},
                                {"kernels.device.share", "0.5"},
                                {"pass_tokens", "576"},
                                {"tiers.vram", vram}})));
    ASSERT_EQ(engine.report().pass_tokens, 576);
    engine.load();
    const uint64_t at_first = engine.devices()[0].weight_bytes;
    EXPECT_EQ(generate(engine, request).ending->logits_hash, expected) << vram;
    EXPECT_LT(engine.devices()[0].weight_bytes, at_first) << vram;
  }
}

TEST_P(OnSeveral, InALongPromptEachDeviceMeetsEveryTileOfTheFeedForwardNetworks) {
  Engine engine(several(GetParam(), "gemma3",
                        {{"kernels.device.count", "2"},
                         {"kernels.device.share", "0.5"},
                         {"tiers.tile", "2KiB"},
                         {"tiers.device.weights", "60KiB"}}));
  engine.load();
  engine.totals() = {};
  generate(engine, random_prompt(600, 1));
  uint64_t feed_forward = 0;
  for (const Tensor& tensor : engine.model().tensors) {
    if (tensor.name.find(".ffn_") != std::string::npos && tensor.rows > 1) {
      feed_forward += tensor.bytes();
    }
  }
  const TierBytes bytes = engine.totals().bytes;
  EXPECT_EQ(bytes_computed(engine.devices()[0]) + bytes_computed(engine.devices()[1]),
            bytes[Tier::device] + bytes[Tier::ram] + feed_forward);
}

TEST_P(OnSeveral, AGrowingContextPushesWeightsOntoTheSecondDevice) {
  Engine engine(several(
      GetParam(), "mixtral",
      {{"kernels.device.count", "2"}, {"pass_tokens", "8"}, {"tiers.vram", "[240KiB, 2MiB]"}}));
  engine.load();
  const uint64_t at_first = engine.devices()[1].weight_bytes;
  expect_plain_logits(engine, "mixtral", random_prompt(900, 20));
  EXPECT_GT(engine.devices()[1].weight_bytes, at_first);
  EXPECT_EQ(engine.forecast(1).weights[Tier::storage], 0);
}

TEST_P(OnSeveral, ADraftOnTheSecondDeviceKeepsItsStateThere) {
  Engine engine(
      several(GetParam(), "gemma3",
              {{"kernels.device.count", "2"},
               {"tiers.device.state", "0"},
               {"policies.draft", fmt::format("{{model: {}, device: 1, nodes: 4}}",
                                              converted_model_path("gemma3").string())}}));
  Engine plain(converted_pipeline("gemma3"));
  Generator generator(engine);
  for (const uint32_t seed : {1, 2, 1}) {
    const Request request = random_prompt(150, 12, seed);
    EXPECT_EQ(generate(generator, {request})[0].ending->logits_hash,
              generate(plain, request).ending->logits_hash);
  }
  EXPECT_GT(generator.totals().cached_from[Tier::ram], 0);
  EXPECT_GT(generator.totals().accepted_tokens, 18);
  EXPECT_GT(engine.devices()[1].buffer_bytes, engine.devices()[0].weight_bytes);
}

INSTANTIATE_TEST_SUITE_P(, OnSeveral, testing::Values("cpu", "lazy"),
                         [](const auto& each) { return each.param; });

// A GPU rounds by the size of a pass, so the plain run has the same passes on the same card.
TEST(TwoOnOneCard, GiveTheLogitsOfOne) {
  if (const auto reason = PluginLoader().obstacle("kernels-cuda")) GTEST_SKIP() << *reason;
  for (const std::string model : converted_model_names) {
    Engine plain(converted_pipeline(model, {}, "cuda"));
    Engine engine(converted_pipeline(model,
                                     {{"kernels.device.options.gpu", "[0, 0]"},
                                      {"kernels.device.share", "0.5"},
                                      {"span_tokens", "1"},
                                      {"tiers.device.weights", "20KiB"},
                                      {"tiers.device.experts", "30KiB"}},
                                     "cuda"));
    const Request request = random_prompt(70, 12);
    EXPECT_EQ(generate(engine, request).ending->logits_hash,
              generate(plain, request).ending->logits_hash)
        << model;
    EXPECT_GT(bytes_computed(engine.devices()[1]), 0) << model;
  }
}

// Each instance multiplies fewer tokens than one card would, and may round them otherwise.
TEST(TwoOnOneCard, AgreeWithOneOnAPromptThatTheyDivide) {
  if (const auto reason = PluginLoader().obstacle("kernels-cuda")) GTEST_SKIP() << *reason;
  const std::vector<Token> prompt = random_prompt(700, 1).prompt;
  const auto last_logits = [&](const Keys& keys) {
    Engine engine(converted_pipeline("qwen35", keys, "cuda"));
    engine.load();
    Sequence sequence(engine.executor().cache());
    engine.executor().run({.feeds = {{&sequence, prompt, 1}}});
    const std::span<const float> logits = engine.executor().logits(0);
    return std::vector(logits.begin(), logits.end());
  };
  const std::vector<float> expected = last_logits({});
  // One step of BF16 at the largest.
  const float tolerance = std::ranges::max(expected) / 128;
  EXPECT_THAT(last_logits({{"kernels.device.options.gpu", "[0, 0]"},
                           {"kernels.device.share", "0.5"},
                           {"tiers.device.weights", "20KiB"}}),
              testing::Pointwise(testing::FloatNear(tolerance), expected));
}

}  // namespace
}  // namespace spillway::test
