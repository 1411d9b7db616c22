// Models with a sliding window or a recurrent state, which cannot go back at will.
#include <cmath>

#include "stories/stories.hpp"
#include "support/converted_model.hpp"
#include "support/refusals.hpp"

namespace spillway::test {
namespace {

constexpr std::array forgetting_models{"gpt-oss",   "gemma3",   "gemma4",   "qwen35",
                                       "qwen35moe", "qwen4exp", "glm5-next"};

void expect_hashes_as_alone(const std::string& model, const std::vector<Request>& requests,
                            const std::vector<Output>& outputs) {
  Engine alone(converted_pipeline(model));
  for (size_t i = 0; i < requests.size(); ++i) {
    EXPECT_EQ(outputs[i].ending->logits_hash, generate(alone, requests[i]).ending->logits_hash)
        << model << " " << i;
  }
}

TEST_F(Stories, AWindowKeepsOnlyItsOwnPages) {
  Engine engine(converted_pipeline("gpt-oss", {{"pass_tokens", "100"}}));
  Generator generator(engine);
  generator.submit(random_prompt(700, 200));
  while (generator.totals().generated_tokens < 150) generator.step();
  const PageCounts used = engine.executor().cache().used();
  // The checkpoint has its own copy of the page that it ends in.
  EXPECT_EQ(used[StateKind::full], pages_for(849) + 1);
  // Its 24 tokens may straddle two pages, and so may those of the checkpoint.
  EXPECT_LE(used[StateKind::windowed], 4);
}

TEST_F(Stories, WindowedAndRecurrentModelsSharePassesAndSplitPrompts) {
  for (const char* model : forgetting_models) {
    std::vector<Request> requests;
    requests.reserve(6);
    for (uint32_t i = 0; i < 6; ++i) requests.push_back(random_prompt(1 + 37 * i, 20 + i, i));
    Engine engine(converted_pipeline(model, {{"pass_tokens", "50"}}));
    Generator generator(engine);
    expect_hashes_as_alone(model, requests, generate(generator, requests));
  }
}

TEST_F(Stories, ALaterTurnGoesOnFromTheEndOrFromTheCheckpoint) {
  for (const char* model : forgetting_models) {
    Engine engine(converted_pipeline(model));
    Generator generator(engine);
    const Request first = random_prompt(200, 150);
    const std::vector<Token> reply = generate(generator, {first})[0].tokens;

    std::vector<Request> later(3, first);
    later[0].prompt.insert(later[0].prompt.end(), reply.begin(), reply.end());
    // As a template does that drops the reasoning from earlier turns.
    later[1].prompt.resize(197);
    later[1].prompt.insert(later[1].prompt.end(), 30, 5);
    later[2].prompt.resize(20);
    std::vector<Output> outputs;
    outputs.reserve(later.size());
    for (Request& request : later) {
      request.most_tokens = 5;
      outputs.push_back(generate(generator, {request})[0]);
    }
    EXPECT_EQ(outputs[0].ending->cached_tokens, 349) << model;
    EXPECT_EQ(outputs[1].ending->cached_tokens, 192) << model;
    expect_hashes_as_alone(model, later, outputs);
  }
}

TEST_F(Stories, WindowedAndRecurrentModelsComputeACommonPrefixOnce) {
  for (const char* model : forgetting_models) {
    std::vector<Request> requests(4, random_prompt(210, 6));
    for (size_t i = 0; i < requests.size(); ++i) {
      requests[i].prompt.insert(requests[i].prompt.end(), 140, static_cast<Token>(i));
    }
    Engine engine(converted_pipeline(model));
    Generator generator(engine);
    expect_hashes_as_alone(model, requests, generate(generator, requests));
    EXPECT_EQ(generator.totals().prompt_tokens, 210 + 4 * 140) << model;
  }
}

TEST_F(Stories, DraftsChangeNoLogitOfAWindowedOrRecurrentModel) {
  using Pair = std::pair<std::string, std::string>;
  for (const auto& [model, stranger] :
       {Pair{"gpt-oss", "qwen35"}, Pair{"qwen35", "gpt-oss"}, Pair{"qwen35moe", "qwen35"},
        Pair{"gemma4", "gemma4moe"}, Pair{"qwen4exp", "glm5-next"},
        Pair{"glm5-next", "qwen4exp"}}) {
    std::vector<Request> requests{random_prompt(60, 70), random_prompt(5, 70, 2)};
    requests[1].sampling = {.temperature = 1, .seed = 3};
    // The model itself is always right, and another nearly always wrong.
    for (const std::string& draft : {model, stranger}) {
      Engine engine(
          converted_pipeline(model, {{"policies.draft.model", converted_model_path(draft)},
                                     {"policies.draft.plugin", "draft-lookup"},
                                     {"policies.draft.nodes", "60"},
                                     {"policies.draft.depth", draft == model ? "30" : "3"}}));
      Generator generator(engine);
      expect_hashes_as_alone(model, requests, generate(generator, requests));
      EXPECT_GT(generator.totals().drafted_tokens, 50) << model;
      EXPECT_GE(generator.totals().accepted_tokens, draft == model ? 70 : 0) << model;
    }
  }
}

// Longer than the window of gemma4, and cut short so that the state must give tokens back.
TEST_P(StoriesOnEach, AChainOfBranchesHasTheLogitsOfTheSameTokensInOrder) {
  for (const auto& [model, length] :
       {std::pair("qwen35", SPW_MOST_LOGGED), std::pair("gemma4", 40)}) {
    Engine engine(converted_pipeline(model, {}, GetParam()));
    Executor& executor = engine.executor();
    const std::vector<Token> text = random_prompt(50 + length, 1).prompt;
    const auto part = [&](size_t first, size_t count) {
      return std::span(text).subspan(first, count);
    };
    const auto last_logits = [&](Sequence& sequence, std::span<const Token> tokens) {
      executor.run({{{&sequence, tokens, 1}}});
      return std::vector(executor.logits(0).begin(), executor.logits(0).end());
    };
    const auto expect_near = [&, name = model](std::span<const float> found, size_t tokens) {
      const std::vector copy(found.begin(), found.end());
      Sequence plain(executor.cache());
      const std::vector<float> expected = last_logits(plain, part(0, tokens));
      const float largest =
          std::abs(std::ranges::max(expected, {}, [](float x) { return std::abs(x); }));
      for (size_t i = 0; i < copy.size(); ++i)
        ASSERT_NEAR(copy[i], expected[i], 0.02 * largest) << name;
    };
    std::vector<Branch> branches(length);
    for (int32_t i = 0; i < length; ++i) branches[i] = {text[50 + i], i - 1};
    Sequence sequence(executor.cache());
    executor.run({{{&sequence, part(0, 50), 0, branches}}});
    expect_near(executor.logits(length - 1), text.size());
    sequence.keep(std::array{0, 1, 2});
    expect_near(last_logits(sequence, part(53, 1)), 54);
  }
}

TEST_F(Stories, ARecurrentModelRefusesATree) {
  Engine engine(converted_pipeline("qwen35"));
  Sequence sequence(engine.executor().cache());
  const std::array<Token, 1> start{1};
  const std::array<Branch, 2> siblings{{{2, -1}, {3, -1}}};
  EXPECT_THROW(engine.executor().run({{{&sequence, start, 1, siblings}}}), Failure);
  EXPECT_EQ(sequence.slots(), 0);
}

TEST_F(Stories, AFailedPassLeavesNoHalfWrittenState) {
  bool failing = false;
  int stages = 0;
  RuntimeOptions options;
  options.checkpoint = [&] {
    if (failing && ++stages == 12) fail("a fault");
  };
  Engine engine(converted_pipeline("qwen35", {{"tiers.device.weights", "0"}}), options);
  Generator generator(engine);
  Request request = random_prompt(100, 10);
  const std::vector<Token> reply = generate(generator, {request})[0].tokens;
  request.prompt.insert(request.prompt.end(), reply.begin(), reply.end());
  failing = true;
  generator.submit(request);
  EXPECT_EQ(generator.step().at(0).ending.value().error, "a fault");
  const auto outputs = generate(generator, {request});
  EXPECT_EQ(outputs[0].ending->cached_tokens, 0);
  expect_hashes_as_alone("qwen35", {request}, outputs);
}

TEST_F(Stories, SkippingABlockThatLendsItsKeysSkipsItsBorrowers) {
  Engine engine(converted_pipeline("gemma4"));
  const Model& model = engine.model();
  const auto& borrower = model.blocks[model.blocks.size() - 2];
  std::optional<uint32_t> lender;
  for (const Step& step : borrower.steps) {
    if (const auto* attention = std::get_if<Attention>(&step)) lender = attention->borrows_from;
  }
  std::vector<bool> skipped(model.blocks.size());
  skipped[size_t{2} * lender.value()] = true;
  model.skip_borrowers(skipped);
  EXPECT_TRUE(skipped[skipped.size() - 2]);
  EXPECT_FALSE(skipped.back());
}

ON_EACH_KERNEL_SET(StoriesOnEach);

}  // namespace
}  // namespace spillway::test
