// The seeded heads are right only by chance. tests/oracle holds their logits to a reference.
#include "speculate/draft_head.hpp"

#include "speculate/model_drafter.hpp"
#include "stories/stories.hpp"
#include "support/converted_model.hpp"
#include "support/refusals.hpp"

namespace spillway::test {
namespace {

Keys head_with(const std::string& nodes, const std::string& depth) {
  return {{"policies.draft.head", "true"},
          {"policies.draft.nodes", nodes},
          {"policies.draft.children", "64"},
          {"policies.draft.depth", depth}};
}

std::vector<float> states_of(Executor& executor, std::span<const Token> tokens,
                             std::span<const float> received = {}, uint64_t top_k = 0) {
  Sequence sequence(executor.cache());
  executor.run(
      {.feeds = {{&sequence, tokens, tokens.size()}}, .top_k = top_k, .received = received});
  std::vector<float> states;
  executor.read_hidden_states(0, tokens.size(), states);
  return states;
}

std::vector<Token> top_tokens(Executor& executor, uint64_t output) {
  std::vector<Token> tokens;
  for (const ScoredToken& next : executor.top_tokens(output)) tokens.push_back(next.token);
  return tokens;
}

TEST(DraftHead, ChangesNoTokenAndNoLogit) {
  std::vector<Request> requests{random_prompt(70, 40), random_prompt(5, 40, 2),
                                random_prompt(300, 20, 3)};
  requests[1].sampling = {.temperature = 1, .top_k = 0, .top_p = 1, .seed = 1};
  for (const char* model : {"qwen35", "glm4moe", "qwen4exp", "glm5-next", "deepseek32", "glm-dsa",
                            "deepseek4", "mimo2"}) {
    Engine plain(converted_pipeline(model));
    Generator undrafted(plain);
    const std::vector<Output> expected = generate(undrafted, requests);
    Engine engine(converted_pipeline(model, head_with("40", "3"), "lazy"));
    Generator generator(engine);
    std::vector<Output> outputs = generate(generator, requests);
    for (const Request& request : requests) outputs.push_back(generate(generator, {request})[0]);
    for (size_t i = 0; i < outputs.size(); ++i) {
      EXPECT_EQ(outputs[i].tokens, expected[i % 3].tokens) << model << i;
      EXPECT_EQ(outputs[i].ending->logits_hash, expected[i % 3].ending->logits_hash) << model << i;
    }
    EXPECT_GT(generator.totals().drafted_tokens, 150) << model;
  }
}

// With its 64 likeliest of 328 tokens checked, a head is right now and then. When, depends on every
// state that it was given.
TEST(DraftHead, IsRightJustWhereOnePassOverTheWholeTextSaysSo) {
  for (const char* model : {"glm4moe", "deepseek32", "glm-dsa", "mimo2"}) {
    Engine engine(converted_pipeline(model, head_with("64", "1")));
    Request request = random_prompt(9, 56);
    request.sampling = {.temperature = 2, .top_k = 0, .top_p = 1, .seed = 3};
    std::vector<Token> text = request.prompt;
    std::vector<size_t> ends;  // of the passes
    Generator generator(engine);
    generator.submit(request);
    while (!generator.idle()) {
      const std::vector<Token> tokens = generator.step().at(0).tokens;
      text.insert(text.end(), tokens.begin(), tokens.end());
      ends.push_back(text.size());
    }

    const auto states = states_of(engine.executor(), std::span(text).first(text.size() - 1));
    std::vector<size_t> expected{request.prompt.size() + 1};
    engine.draft_head()->run(engine.executor(), [&](Executor& head) {
      states_of(head, std::span(text).subspan(1), states, 64);
      for (size_t end = expected[0]; end < text.size(); expected.push_back(end)) {
        const bool right = std::ranges::count(top_tokens(head, end - 2), text[end]) > 0;
        end += right && end + 1 < text.size() ? 2 : 1;
      }
    });
    EXPECT_EQ(ends, expected) << model;
    EXPECT_GT(generator.totals().accepted_tokens, 2) << model;
  }
}

TEST(DraftHead, ADeeperGuessGoesOnFromTheHeadsOwnState) {
  for (const char* model : {"qwen4exp", "deepseek32", "deepseek4"}) {
    Engine engine(converted_pipeline(model, head_with("8", "2")));
    std::vector<Token> text = random_prompt(20, 0).prompt;
    std::vector<float> states = states_of(engine.executor(), std::span(text).first(19));
    const uint64_t width = states.size() / 19;
    std::vector<Token> drafted;
    std::vector<Token> expected;
    engine.draft_head()->run(engine.executor(), [&](Executor& head) {
      HeadContext context(width);
      context.add_states(0, states);
      const SamplingSettings greedily{.temperature = 0};
      Draft draft{.history = text,
                  .sampling = &greedily,
                  .sequence = context.sequence_for(text, head.cache()),
                  .head = &context};
      ModelDrafter drafter(head, 328);
      drafter.catch_up({&draft, 1});
      drafter.start({&draft, 1}, 8);
      const NodeOfDraft third{&draft, 2};
      ASSERT_TRUE(drafter.expand({&third, 1}, 8));
      for (const auto& node : draft.tree.nodes().subspan(8)) drafted.push_back(node.token);

      const std::vector<float> own = states_of(head, std::span(text).subspan(1), states);
      states.insert(states.end(), own.end() - static_cast<ptrdiff_t>(width), own.end());
      text.push_back(third.node().token);
      states_of(head, std::span(text).subspan(1), states, 8);
      expected = top_tokens(head, 19);
    });
    EXPECT_EQ(drafted.size(), 8) << model;
    EXPECT_EQ(drafted, expected) << model;
  }
}

// A policy guesses a whole chain at once, and the head has no states yet for its later links.
TEST(DraftHead, GoesOnFromAPolicysGuessesOneLevelAtATime) {
  Keys keys = head_with("16", "4");
  keys.insert(keys.end(),
              {{"policies.draft.plugin", "draft-lookup"}, {"policies.draft.children", "2"}});
  const Request request = random_prompt(300, 100);
  for (const char* model : {"glm4moe", "qwen35"}) {
    Engine plain(converted_pipeline(model));
    Engine engine(converted_pipeline(model, keys));
    Generator generator(engine);
    EXPECT_EQ(generate(generator, {request})[0].tokens, generate(plain, request).tokens) << model;
    EXPECT_TRUE(engine.draft_head()->is_loaded()) << model;
  }
}

TEST(DraftHead, AContextKeepsOnlyItsLastStatesAndStartsAgainAfterAGap) {
  Engine engine(converted_pipeline("mixtral"));
  KvCache& cache = engine.executor().cache();
  const std::vector<Token> text(1001);
  HeadContext context(1);
  for (size_t position = 0; position < 1000; ++position) {
    context.add_states(position, std::vector{static_cast<float>(position)});
  }
  EXPECT_EQ(context.sequence_for(std::span(text).first(1000), cache), nullptr);
  ASSERT_NE(context.sequence_for(text, cache), nullptr);
  EXPECT_EQ(context.skipped_tokens(), 745);
  EXPECT_EQ(context.next_states(256).front(), 744);
  EXPECT_EQ(context.next_states(256).back(), 999);

  context.add_states(500, std::vector{7.F, 8.F});
  ASSERT_NE(context.sequence_for(std::span(text).first(503), cache), nullptr);
  EXPECT_EQ(context.skipped_tokens(), 501);
  EXPECT_EQ(context.next_states(2).back(), 8);
}

TEST(DraftHead, ItGivesUpItsMemoryWhenItRests) {
  Engine engine(converted_pipeline("glm4moe", head_with("2", "1")));
  DeviceBudget& budget = engine.runtime().device().budget;
  const Output expected = generate(engine, random_prompt(8, 8));
  ASSERT_TRUE(engine.draft_head()->is_loaded());
  EXPECT_GT(budget.draft_bytes(), 0);
  const uint64_t leased = budget.leased();

  engine.draft_head()->rest();
  EXPECT_EQ(budget.draft_bytes(), 0);
  EXPECT_LT(budget.leased(), leased);
  Generator generator(engine);
  EXPECT_EQ(generate(generator, {random_prompt(8, 8)})[0].tokens, expected.tokens);
  EXPECT_EQ(generator.totals().drafted_tokens, 0);
  EXPECT_FALSE(engine.draft_head()->is_loaded());
}

TEST(DraftHead, ItSharesTheDriveWithWeightsThatSpill) {
  Request request = random_prompt(30, 24);
  Engine plain(converted_pipeline("qwen4exp"));
  const Output expected = generate(plain, request);
  Keys keys = head_with("3", "2");
  keys.insert(keys.end(), {{"tiers.tile", "4KiB"},
                           {"tiers.device.weights", "20KiB"},
                           {"tiers.device.experts", "15KiB"},
                           {"tiers.host.weights", "0"},
                           {"tiers.host.experts", "0"}});
  Engine engine(converted_pipeline("qwen4exp", keys));
  for (const bool rests : {false, true}) {
    Generator generator(engine);
    EXPECT_EQ(generate(generator, {request})[0].ending->logits_hash, expected.ending->logits_hash);
    EXPECT_EQ(generator.totals().drafted_tokens == 0, rests);
    engine.draft_head()->rest();
  }
  EXPECT_GT(engine.totals().traffic[Road::drive], 0);
}

TEST(DraftHead, ItLeavesWhenTheContextNeedsItsRoom) {
  Keys keys = head_with("2", "1");
  keys.insert(keys.end(), {{"context", "auto"}, {"pass_tokens", "64"}, {"tiers.vram", "16MiB"}});
  Engine engine(converted_pipeline("glm4moe", keys));
  generate(engine, random_prompt(8, 8));
  ASSERT_TRUE(engine.draft_head()->is_loaded());
  Executor& executor = engine.executor();
  PageCounts pages;
  pages[StateKind::full] =
      executor.limits().cache_bytes / executor.footprint().kv().pages[StateKind::full].bytes();
  executor.memory().back_pages(pages);
  EXPECT_FALSE(engine.draft_head()->is_loaded());
  EXPECT_LE(engine.runtime().device().budget.leased(), 16 << 20);
  EXPECT_EQ(generate(engine, random_prompt(8, 8)).tokens.size(), 8);
}

TEST(DraftHead, ItIsOnByDefaultUnlessDraftsAreOffOrAModelDrafts) {
  const std::pair<std::string, std::string> lookup{"policies.draft.plugin", "draft-lookup"};
  const auto has_head = [](const char* model, const Keys& keys) {
    return Engine(converted_pipeline(model, keys)).draft_head() != nullptr;
  };
  EXPECT_TRUE(has_head("glm4moe", {lookup}));
  EXPECT_FALSE(has_head("mixtral", {lookup}));
  EXPECT_FALSE(has_head("glm4moe", {}));
  EXPECT_FALSE(has_head("glm4moe", {lookup, {"policies.draft.head", "false"}}));
  EXPECT_FALSE(
      has_head("glm4moe", {lookup, {"policies.draft.model", converted_model_path("glm4moe")}}));
  EXPECT_THAT(refusal_of([&] { has_head("mixtral", head_with("2", "1")); }),
              has_all({"policies.draft.head", "no draft head"}));
}

TEST(DraftHead, AFileOfItsOwnIsFoundBesideTheModelOrGivenByName) {
  const TemporaryFolder folder;
  const auto head_file = converted_model_path("mtp-deepseek4");
  Pipeline pipeline = converted_pipeline("deepseek4", {{"policies.draft.plugin", "draft-lookup"}});
  pipeline.model = folder / "V4-Flash-UD-Q2_K.gguf";
  std::filesystem::copy(converted_model_path("deepseek4"), pipeline.model);
  std::filesystem::copy(head_file, folder / "mtp-V4-Pro-Q8_0.gguf");
  EXPECT_EQ(Engine(pipeline).draft_head(), nullptr);
  write_file(folder / "mtp-V4-Flash-Q8_0.gguf", "an unfinished download");
  EXPECT_EQ(Engine(pipeline).draft_head(), nullptr);
  write_file(folder / "mtp-V4-Flash-Q8_0.gguf", read_file(head_file));
  EXPECT_NE(Engine(pipeline).draft_head(), nullptr);
  std::filesystem::create_directory(folder / "UD-Q2_K");
  pipeline.model = folder / "UD-Q2_K/V4-Flash-UD-Q2_K.gguf";
  std::filesystem::copy(converted_model_path("deepseek4"), pipeline.model);
  EXPECT_NE(Engine(pipeline).draft_head(), nullptr);

  const Keys by_name{{"policies.draft.model", head_file}};
  EXPECT_NE(Engine(converted_pipeline("deepseek4", by_name)).draft_head(), nullptr);
  EXPECT_THAT(refusal_of([&] { Engine engine(converted_pipeline("mimo2", by_name)); }),
              has_all({"mtp-deepseek4.gguf", "of another model"}));
}

}  // namespace
}  // namespace spillway::test
