// Seeded mixtures of features and budgets, against the plain resident run.
#include <gmock/gmock.h>

#include "stories/dice.hpp"
#include "stories/stories.hpp"
#include "support/converted_model.hpp"

namespace spillway::test {
namespace {

Keys random_features(Dice& dice, const std::string& model) {
  Keys keys{
      {"pass_tokens", dice.one_of({"1", "7", "64", "4096"})},
      {"tiers.vram", dice.one_of({"auto", "auto", "900KiB", "1500KiB"})},
      {"tiers.device.weights", dice.one_of({"auto", "auto", "40KiB"})},
      {"tiers.host.weights", dice.one_of({"auto", "20KiB"})},
      {"tiers.device.experts", dice.one_of({"auto", "0", "30KiB"})},
      {"tiers.host.experts", dice.one_of({"auto", "0", "90KiB"})},
      {"tiers.storage.plugin",
       dice.one_of({"storage-mmap", "[storage-uring, storage-mmap]", "storage-vfio-sim"})},
      {"policies.prefetch.options.strategy", dice.one_of({"deadline", "double-buffer", "none"})}};
  if (dice.below(2) == 0) {
    keys.insert(keys.end(), {{"kernels.host.plugin", "kernels-cpu"},
                             {"kernels.host.options.threads", "1"},
                             {"kernels.host.share", dice.one_of({"0.3", "1"})}});
  }
  if (dice.below(2) == 0) {
    keys.insert(keys.end(), {{"policies.draft.plugin", "draft-lookup"},
                             {"policies.draft.nodes", dice.one_of({"auto", "3", "20"})}});
  }
  if (dice.below(3) == 0) keys.emplace_back("policies.draft.model", converted_model_path(model));
  return keys;
}

// Many begin alike, and part at any token.
std::vector<Request> random_requests(Dice& dice, size_t context) {
  std::vector<Request> requests(1 + dice.below(4));
  for (Request& request : requests) {
    request = random_prompt(1 + dice.below(std::min<size_t>(context - 40, 170)), 1 + dice.below(30),
                            dice.below(2));
    request.prompt.resize(request.prompt.size() + dice.below(10),
                          static_cast<Token>(dice.below(99)));
  }
  return requests;
}

std::string model_of(uint32_t seed) {
  return converted_model_names[seed % converted_model_names.size()];
}

void try_combination(uint32_t seed, const std::string& model, int& refusals) {
  Dice dice(seed);
  // These change the answers, so the plain run has them too.
  Keys common{{"kv_cache", dice.one_of({"f16", "q8"})}};
  if (dice.below(4) == 0)
    common.emplace_back("policies.skip", "{plugin: skip-policy, options: {layers: 1}}");
  Keys keys = random_features(dice, model);
  keys.insert(keys.end(), common.begin(), common.end());
  SCOPED_TRACE(fmt::format("seed {}, {}: {}", seed, model, testing::PrintToString(keys)));

  std::optional<Engine> engine;
  try {
    engine.emplace(converted_pipeline(model, keys));
  } catch (const Failure& failure) {
    EXPECT_THAT(failure.what(), testing::ContainsRegex("budget leaves|more than half|cannot skip"));
    ++refusals;
    return;
  }
  Engine plain(converted_pipeline(model, common));
  Generator generator(*engine);
  for (int round = 0; round < 2; ++round) {
    const std::vector<Request> requests = random_requests(dice, engine->context());
    const std::vector<Output> outputs = generate(generator, requests);
    for (size_t i = 0; i < requests.size(); ++i) {
      EXPECT_EQ(outputs[i].ending->logits_hash, generate(plain, requests[i]).ending->logits_hash);
    }
  }
}

TEST_F(Stories, ASpansWorkspaceAndTheKvCacheShareTheirRoom) {
  int refusals = 0;
  try_combination(108027, "qwen4exp", refusals);
  EXPECT_EQ(refusals, 0);
}

TEST_F(Stories, FeaturesTogetherGiveThePlainLogitsOrARefusal) {
  constexpr uint32_t trials = 45;
  const uint32_t first = first_seed(trials);
  int refusals = 0;
  for (uint32_t seed = first; seed < first + trials; ++seed) {
    try_combination(seed, model_of(seed), refusals);
  }
  // Its budget is too small to measure similarity in one pass.
  try_combination(312, "gemma4", refusals);
  EXPECT_LT(refusals, trials / 3);
}

// A GPU rounds by the size of a pass, so the plain run gets every feature that shapes the passes.
// It never has spans, whose chunks are its passes only for one request at a time, with no draft.
void try_placement(uint32_t seed, const std::string& kernels) {
  Dice dice(seed);
  const bool spans = seed % 2 == 1;
  const std::string model = model_of(seed);
  Keys common{{"kv_cache", dice.one_of({"f16", "q8"})}, {"policies.draft.depth", "4"}};
  Keys placed{{"span_tokens", spans ? "auto" : "1"}};
  for (const auto& [key, value] : random_features(dice, model)) {
    if (key == "tiers.vram" || key.starts_with("kernels.host")) continue;
    if (spans && key.starts_with("policies.draft")) continue;
    const bool shapes_passes = key == "pass_tokens" || key.starts_with("policies.draft");
    (shapes_passes ? common : placed).emplace_back(key, value);
  }
  placed.insert(placed.end(), common.begin(), common.end());
  SCOPED_TRACE(fmt::format("seed {}, {}: {}", seed, model, testing::PrintToString(placed)));

  Engine engine(converted_pipeline(model, placed, kernels));
  Engine plain(converted_pipeline(model, common, kernels));
  Generator generator(engine);
  Generator plain_generator(plain);
  for (int round = 0; round < (spans ? 4 : 2); ++round) {
    std::vector<Request> requests = random_requests(dice, engine.context());
    if (spans) requests.resize(1);
    const std::vector<Output> outputs = generate(generator, requests);
    const std::vector<Output> expected = generate(plain_generator, requests);
    for (size_t i = 0; i < requests.size(); ++i)
      EXPECT_EQ(outputs[i].ending->logits_hash, expected[i].ending->logits_hash);
  }
}

TEST_P(StoriesOnEach, FeaturesTogetherGiveTheSameLogitsWhereverTheWeightsLie) {
  const uint32_t trials = GetParam() == "cuda" ? 45 : converted_model_names.size();
  const uint32_t first = first_seed(trials);
  for (uint32_t seed = first; seed < first + trials; ++seed) try_placement(seed, GetParam());
}

}  // namespace
}  // namespace spillway::test
