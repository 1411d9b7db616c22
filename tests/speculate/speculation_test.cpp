#include <cmath>
#include <random>

#include "model/synth.hpp"
#include "speculate/draft_tuner.hpp"
#include "stories/stories.hpp"
#include "support/converted_model.hpp"
#include "support/refusals.hpp"

namespace spillway::test {
namespace {

constexpr const char* wide = "stories-wide-Q8_0";

Keys tree_of(const std::string& nodes, const std::string& depth,
             const std::string& draft = story_model("stories260K")) {
  return {{"policies.draft.model", draft},
          {"policies.draft.nodes", nodes},
          {"policies.draft.depth", depth}};
}

double tokens_per_pass(const Pipeline& pipeline, uint64_t tokens) {
  Engine engine(pipeline);
  const Output output = generate(engine, greedy(engine, tokens));
  return static_cast<double>(output.tokens.size()) / static_cast<double>(engine.totals().passes);
}

TEST_F(Stories, NoKindOfDraftChangesATokenOrALogit) {
  const std::string model = "stories260K";
  const std::string weaker = story_model("stories-wide-Q4_K_M");
  const Keys lookup{{"policies.draft.plugin", "draft-lookup"}, {"policies.draft.nodes", "24"}};
  Keys both = tree_of("20", "6", weaker);
  both.push_back(lookup[0]);

  Engine plain(story_pipeline(model));
  std::vector<Request> requests(4, greedy(plain, 90, "Tom had a red ball. Lily had a red ball."));
  requests[1].sampling = {.temperature = 1, .top_k = 0, .top_p = 1, .seed = 1};
  requests[2].sampling = {.temperature = 0.7F, .min_p = 0.05F, .repeat_penalty = 1.3F, .seed = 2};
  requests[3].stops = {"park"};
  Generator undrafted(plain);
  const std::vector<Output> expected = generate(undrafted, requests);

  for (const Keys& keys : {lookup, tree_of("40", "8", weaker), both,
                           Keys{{"policies.draft.model", story_model(model)}}}) {
    Engine engine(story_pipeline(model, keys));
    Generator generator(engine);
    std::vector<Output> outputs = generate(generator, requests);
    for (const Request& request : requests) outputs.push_back(generate(generator, {request})[0]);
    for (size_t i = 0; i < outputs.size(); ++i) {
      EXPECT_EQ(outputs[i].text, expected[i % 4].text) << i;
      EXPECT_EQ(outputs[i].ending->logits_hash, expected[i % 4].ending->logits_hash) << i;
    }
    // Whether a self-tuned draft is used depends on the clock.
    if (keys.size() > 1) {
      EXPECT_GT(generator.totals().accepted_tokens, 20);
    }
  }
}

// Those with a recurrent state take only chains, and tests/state has them.
TEST_F(Stories, TreesChangeNoLogitOfALatentOrSparseModel) {
  for (const char* model : {"deepseek2", "glm-dsa"}) {
    Request request = random_prompt(50, 40);
    request.sampling = {.temperature = 1, .seed = 3};
    Engine plain(converted_pipeline(model));
    Engine engine(converted_pipeline(model, tree_of("24", "5", converted_model_path(model))));
    Generator generator(engine);
    EXPECT_EQ(generate(generator, {request})[0].ending->logits_hash,
              generate(plain, request).ending->logits_hash)
        << model;
    EXPECT_GT(generator.totals().accepted_tokens, 10) << model;
  }
}

TEST_P(StoriesOnEach, EachNodeOfATreeHasTheLogitsOfItsPathDecodedInOrder) {
  Engine engine(pipeline(wide));
  Executor& executor = engine.executor();
  const std::vector<Token> prompt = engine.tokenizer().encode(story_start);
  std::mt19937 random(5);
  std::vector<Branch> branches(150);
  for (int32_t i = 0; i < 150; ++i) {
    branches[i] = {static_cast<Token>(260 + random() % 250),
                   static_cast<int32_t>(random() % (i + 1)) - 1};
  }
  Sequence tree(executor.cache());
  executor.run({{{&tree, prompt, 0, branches}}});
  std::vector<std::vector<float>> in_tree;
  for (size_t i = 0; i < branches.size(); ++i) {
    in_tree.emplace_back(executor.logits(i).begin(), executor.logits(i).end());
  }

  // On a GPU the tree is rounded to bfloat16 and single tokens to 8 bits, each by 1/256 of the
  // largest value, in each of about 20 projections in a row.
  const double allowed_share = GetParam() == "cuda" ? std::sqrt(20.0) * 2 / 256 : 0;
  for (int32_t node = 0; node < std::ssize(branches); ++node) {
    std::vector<Token> path;
    for (int32_t at = node; at >= 0; at = branches[at].parent) {
      path.insert(path.begin(), branches[at].token);
    }
    Sequence chain(executor.cache());
    executor.run({{{&chain, prompt}}});
    for (const Token& token : path) executor.run({{{&chain, {&token, 1}, 1}}});
    const auto logits = executor.logits(0);
    const float largest = std::max(std::ranges::max(logits), -std::ranges::min(logits));
    ASSERT_THAT(in_tree[node], testing::Pointwise(testing::FloatNear(allowed_share * largest),
                                                  std::vector(logits.begin(), logits.end())))
        << node;
  }
}

TEST_P(StoriesOnEach, TheNarrowModelKeepsEightTokensAPassForTheWideOne) {
  EXPECT_GE(tokens_per_pass(pipeline(wide, tree_of("64", "16")), 200), 8);
}

// Without its last block the model is a poor draft for itself.
std::string weak_draft(const TemporaryFolder& folder) {
  std::string bytes = read_file(story_model("stories260K"));
  Engine engine(story_pipeline("stories260K"));
  for (const Tensor& tensor : engine.model().tensors) {
    if (tensor.name == "blk.4.ffn_down.weight")
      bytes.replace(tensor.offset, tensor.bytes(), tensor.bytes(), '\0');
  }
  write_file(folder / "weak.gguf", bytes);
  return folder / "weak.gguf";
}

TEST_F(Stories, WithAWeakDraftATreeKeepsMoreThanAChainOfAsManyNodes) {
  const TemporaryFolder folder;
  const Keys tree = tree_of("32", "32", weak_draft(folder));
  Keys chain = tree;
  chain.emplace_back("policies.draft.children", "1");
  EXPECT_GT(tokens_per_pass(story_pipeline("stories260K", tree), 200),
            1.2 * tokens_per_pass(story_pipeline("stories260K", chain), 200));
}

TEST_F(Stories, NothingIsEmittedOrKeptAfterTheEnd) {
  Engine engine(story_pipeline("stories260K", tree_of("64", "16")));
  Generator generator(engine);
  Request request = greedy(engine, 100);
  request.stops = {" girl"};
  const Output output = generate(generator, {request})[0];
  EXPECT_EQ(output.text, ", there was a little");
  EXPECT_EQ(engine.totals().passes, 1);

  // The rest of the story was in the tree. Had it been kept, it would count as cached.
  const std::string story = read_file(data_file("stories260K/expected_greedy.txt"));
  EXPECT_EQ(generate(generator, {greedy(engine, 1, story)})[0].ending->cached_tokens,
            request.prompt.size() + output.tokens.size() - 1);
}

TEST_F(Stories, ADraftWithAnotherVocabularyIsRefused) {
  const TemporaryFolder folder;
  synthesize({.shape = "tiny-llama", .mix = "F32"}, folder / "other.gguf");
  EXPECT_THAT(
      refusal_of([&] { Engine(story_pipeline(wide, tree_of("8", "4", folder / "other.gguf"))); }),
      has_all({"other.gguf", "vocabulary"}));
}

double streamed_pass(uint64_t tokens) { return tokens <= 8 ? 0.2 + 0.01 * tokens : 0.45; }

TEST(DraftTuner, TakesTheWholeTreeOnceAPassCostsTheSameAnyway) {
  const std::vector<float> scores(255, 0.05F);
  EXPECT_EQ(DraftTuner(streamed_pass).choose(scores, 1, 1, 0).nodes, 255);
}

TEST(DraftTuner, TakesOnlyGuessesThatPayForTheirTime) {
  const DraftTuner tuner(streamed_pass);
  std::vector<float> scores(255, 0.001F);
  EXPECT_EQ(tuner.choose(scores, 1, 1, 0).nodes, 0);
  std::fill_n(scores.begin(), 3, 0.5F);
  EXPECT_EQ(tuner.choose(scores, 1, 1, 0).nodes, 3);
}

TEST(DraftTuner, BelievesMeasuredPassesOverItsForecast) {
  DraftTuner tuner(streamed_pass);
  tuner.record_pass(256, 9);
  tuner.record_pass(1, 0.21);
  EXPECT_LT(tuner.choose(std::vector<float>(255, 0.05F), 1, 1, 0).nodes, 255);
}

TEST(DraftTuner, RestsAUselessModelAndTriesItAgain) {
  DraftTuner tuner(streamed_pass);
  int used = 0;
  for (int round = 0; round < 1000; ++round) {
    if (!tuner.use_model()) continue;
    tuner.record_model_round(-0.05);
    ++used;
  }
  EXPECT_LT(used, 40);
  while (!tuner.use_model()) continue;
  for (int round = 0; round < 100; ++round) {
    tuner.record_model_round(0.5);
    ASSERT_TRUE(tuner.use_model());
  }
}

ON_EACH_KERNEL_SET(StoriesOnEach);

}  // namespace
}  // namespace spillway::test
