#include <set>

#include "stories/dice.hpp"
#include "stories/stories.hpp"
#include "support/refusals.hpp"

namespace spillway::test {
namespace {

std::vector<Request> varied_requests(const Engine& engine, int count, uint64_t tokens) {
  const std::array names{"Tom", "Lily", "a dog", "a very small bird", "Ben and Sue"};
  std::vector<Request> requests;
  for (int i = 0; i < count; ++i) {
    Request& request = requests.emplace_back(greedy(
        engine, tokens + i, fmt::format("One day, {} saw {}", names[i % 5], names[i / 5 % 5])));
    request.ignore_turn_end = true;
    if (i % 2 == 1) request.sampling = {.temperature = 0.9F, .seed = static_cast<uint64_t>(i)};
  }
  return requests;
}

void expect_same_as_alone(const std::vector<Request>& requests,
                          const std::vector<Output>& outputs) {
  Engine alone(story_pipeline("stories260K"));
  for (size_t i = 0; i < requests.size(); ++i) {
    const Output expected = generate(alone, requests[i]);
    EXPECT_EQ(outputs[i].tokens, expected.tokens) << i;
    EXPECT_EQ(outputs[i].ending->logits_hash, expected.ending->logits_hash) << i;
  }
}

std::string long_story() {
  std::string text;
  for (int i = 0; i < 12; ++i) text += fmt::format("On day {}, Lily went to the park. ", i);
  return text;
}

TEST_F(Stories, RequestsSharePassesAndGetWhatTheyWouldAlone) {
  Engine engine(story_pipeline("stories260K"));
  Generator generator(engine);
  const auto requests = varied_requests(engine, 20, 30);
  expect_same_as_alone(requests, generate(generator, requests));
  EXPECT_EQ(engine.totals().passes, 49);
}

TEST_F(Stories, LatentAndSparseModelsSharePassesAndPrefixes) {
  for (const char* model : {"deepseek2", "glm-dsa"}) {
    std::vector<Request> requests{random_prompt(7, 12, 2)};
    for (const size_t shared : {130, 70, 101}) {
      std::vector<Token>& prompt = requests.emplace_back(random_prompt(shared, 12)).prompt;
      prompt.insert(prompt.end(), 20, 5);
    }
    Engine engine(converted_pipeline(model, {{"pass_tokens", "50"}}));
    Generator generator(engine);
    const std::vector<Output> outputs = generate(generator, requests);
    Engine alone(converted_pipeline(model));
    for (size_t i = 0; i < requests.size(); ++i) {
      EXPECT_EQ(outputs[i].ending->logits_hash, generate(alone, requests[i]).ending->logits_hash)
          << model << " " << i;
    }
    EXPECT_EQ(generator.totals().cached_tokens, 70 + 101) << model;
  }
}

TEST_F(Stories, WhenTheCacheIsFullRequestsWaitInRamOrAreComputedAgain) {
  for (const bool has_ram : {true, false}) {
    Engine engine(story_pipeline(
        "stories260K", {{"tiers.vram", "600KiB"}, {"tiers.host.state", has_ram ? "auto" : "0"}}));
    ASSERT_LT(engine.executor().limits().resident_context, 12 * SPW_PAGE_SLOTS);
    Generator generator(engine);
    const auto requests = varied_requests(engine, 8, 200);
    uint64_t prompts = 0;
    for (const Request& request : requests) prompts += request.prompt.size();
    expect_same_as_alone(requests, generate(generator, requests));
    EXPECT_EQ(generator.totals().prompt_tokens <= prompts, has_ram);
  }
}

TEST_F(Stories, ACommonPrefixIsComputedAndStoredOnce) {
  Engine engine(story_pipeline("stories260K"));
  const uint64_t prefix = engine.tokenizer().encode(long_story()).size();
  std::vector<Request> requests;
  for (const char* end : {"Then", "But", "So", "Tom"}) {
    requests.push_back(greedy(engine, 10, long_story() + end));
  }
  Generator generator(engine);
  expect_same_as_alone(requests, generate(generator, requests));
  EXPECT_LT(generator.totals().prompt_tokens, prefix + 20);
  EXPECT_LE(engine.executor().cache().used()[StateKind::full], pages_for(prefix) + 4 * 2);
}

TEST_F(Stories, ALaterTurnComputesOnlyItsNewTokens) {
  Engine engine(story_pipeline("stories260K"));
  Generator generator(engine);
  Request request = greedy(engine, 20, long_story());
  const Output first = generate(generator, {request})[0];
  request.prompt.insert(request.prompt.end(), first.tokens.begin(), first.tokens.end());
  const auto second = generate(generator, {request});
  EXPECT_EQ(second[0].ending->cached_tokens, request.prompt.size() - 1);
  expect_same_as_alone({request}, second);
}

Request scoped(Request request, std::optional<std::string> scope) {
  request.cache_scope = std::move(scope);
  return request;
}

TEST_F(Stories, APrefixIsReusedOnlyWithinItsScope) {
  Engine engine(story_pipeline("stories260K"));
  Generator generator(engine);
  const auto cached = [&](std::optional<std::string> scope) {
    return generate(generator, {scoped(random_prompt(100, 2), std::move(scope))})[0]
        .ending->cached_tokens;
  };
  EXPECT_EQ(cached(std::nullopt), 0);
  EXPECT_EQ(engine.executor().cache().used()[StateKind::full], 0);
  for (const char* scope : {"a", "b", ""}) EXPECT_EQ(cached(scope), 0) << scope;
  for (const char* scope : {"a", "b", ""}) EXPECT_EQ(cached(scope), 99) << scope;
  EXPECT_EQ(cached(std::nullopt), 0);
}

TEST_F(Stories, ARequestNeitherWaitsForNorBorrowsFromAnotherScope) {
  using Scope = std::optional<std::string>;
  for (const auto& [one, other] : {std::pair<Scope, Scope>{"a", "b"}, {{}, {}}}) {
    Engine engine(story_pipeline("stories260K"));
    Generator generator(engine);
    generator.submit(scoped(random_prompt(200, 9), one));
    generator.submit(scoped(random_prompt(200, 1), other));
    EXPECT_EQ(generator.step().size(), 2);
    generator.submit(scoped(random_prompt(200, 1), one ? Scope("c") : Scope()));
    EXPECT_EQ(generator.step().size(), 2);
    EXPECT_EQ(generator.totals().prompt_tokens, 600);
  }
}

TEST_F(Stories, ManyChoicesDoNotPushAnotherScopeOutOfThePrefixCache) {
  Engine engine(story_pipeline("stories260K"));
  Generator generator(engine);
  const Request conversation = scoped(random_prompt(100, 1), "other");
  generate(generator, {conversation});
  std::vector<Request> choices(128);
  for (uint32_t i = 0; i < choices.size(); ++i) choices[i] = random_prompt(4, 1, i);
  generate(generator, choices);
  EXPECT_EQ(generate(generator, {conversation})[0].ending->cached_tokens, 99);
}

bool is_served_by_next_pass(Generator& generator, const Request& request, Owner owner) {
  const RequestId id = generator.submit(request, owner);
  return std::ranges::count(generator.step(), id, &Output::request) == 1;
}

TEST_F(Stories, ANewcomerIsServedAtOnceWhateverOneOwnerHasQueued) {
  struct Load {
    Keys keys;
    uint32_t requests;
    size_t prompt_tokens;
  };
  // They take every place, every token of a pass, and all of the KV cache.
  for (const Load& load : {Load{{}, 300, 2}, Load{{{"pass_tokens", "32"}}, 3, 400},
                           Load{{{"tiers.vram", "600KiB"}}, 30, 2}}) {
    Engine engine(story_pipeline("stories260K", load.keys));
    Generator generator(engine);
    for (uint32_t i = 0; i < load.requests; ++i) {
      generator.submit(random_prompt(load.prompt_tokens, 50, i));
    }
    generator.step();
    ASSERT_GT(generator.waiting(), 0);
    EXPECT_TRUE(is_served_by_next_pass(generator, random_prompt(5, 1, 900), {.client = 1}));
    EXPECT_TRUE(is_served_by_next_pass(generator, random_prompt(5, 1, 901), {.group = 1}));
  }
}

TEST_F(Stories, PrefillIsDividedByClientHoweverManyGroupsEachHas) {
  Engine engine(story_pipeline("stories260K", {{"pass_tokens", "64"}}));
  Generator generator(engine);
  for (uint32_t i = 0; i < 8; ++i) generator.submit(random_prompt(400, 1, i), {.group = i});
  EXPECT_TRUE(is_served_by_next_pass(generator, random_prompt(28, 1, 900), {.client = 1}));
}

TEST_F(Stories, PausesAndPreemptionChangeNoAnswer) {
  for (const char* vram : {"600KiB", "64MiB"}) {
    Engine engine(story_pipeline("stories260K", {{"tiers.vram", vram}, {"pass_tokens", "6"}}));
    Generator generator(engine);
    const auto requests = varied_requests(engine, 12, 80);
    std::vector<Output> wholes(requests.size());
    std::set<RequestId> paused;
    Dice dice(1);
    for (size_t submitted = 0;
         submitted < requests.size() || !generator.idle() || generator.paused() > 0;) {
      if (submitted < requests.size() && dice.below(8) == 0) {
        generator.submit(requests[submitted++], {dice.below(3), dice.below(2)});
      }
      if (const RequestId id = 1 + dice.below(4 * requests.size()); id <= submitted) {
        const bool pause = paused.erase(id) == 0;
        if (pause) paused.insert(id);
        generator.set_paused(id, pause);
      }
      for (const Output& output : generator.step()) {
        EXPECT_FALSE(paused.contains(output.request));
        Output& whole = wholes[output.request - 1];
        whole.tokens.insert(whole.tokens.end(), output.tokens.begin(), output.tokens.end());
        whole.ending = output.ending;
      }
    }
    expect_same_as_alone(requests, wholes);
  }
}

TEST_F(Stories, APrefillThatNobodyWantsEndsEarlyAndEveryPrefixSurvives) {
  for (const char* model : {"qwen35", "gpt-oss", "gemma4moe", "qwen4exp", "glm5-next", "glm-dsa"}) {
    std::optional<Generator> borrowed;
    RuntimeOptions options;
    options.checkpoint = [&] { borrowed->checkpoint(); };
    Engine engine(converted_pipeline(model, {{"tiers.device.weights", "0"}}), options);
    Generator& generator = borrowed.emplace(engine);
    const Request bystander = random_prompt(100, 1, 7);
    generate(generator, {bystander, random_prompt(100, 1)});

    const Request next_turn = random_prompt(400, 3);
    const uint64_t passes = engine.totals().passes;
    const RequestId abandoned = generator.submit(next_turn);
    int asked = 0;
    EXPECT_TRUE(generator.step([&](RequestId) { return ++asked < 12; }).empty());
    EXPECT_EQ(asked, 12);
    EXPECT_EQ(engine.totals().passes, passes);
    generator.cancel(abandoned);

    const std::vector<Request> later{next_turn, random_prompt(110, 3, 7)};
    const auto outputs = generate(generator, later);
    Engine alone(converted_pipeline(model));
    for (size_t i = 0; i < later.size(); ++i) {
      EXPECT_EQ(outputs[i].ending->cached_tokens, 100) << model;
      EXPECT_EQ(outputs[i].ending->logits_hash, generate(alone, later[i]).ending->logits_hash);
    }

    const RequestId kept = generator.submit(random_prompt(100, 1, 8));
    generator.submit(random_prompt(100, 1, 9));
    EXPECT_EQ(generator.step([&](RequestId id) { return id == kept; }).size(), 2);
    borrowed.reset();
  }
}

TEST_F(Stories, APromptInManyPassesGivesTheSameLogits) {
  Engine engine(story_pipeline("stories260K", {{"pass_tokens", "7"}}));
  const Request request = greedy(engine, 5, long_story());
  expect_same_as_alone({request}, {generate(engine, request)});
}

TEST_F(Stories, ACancelledRequestGivesNothingMore) {
  Engine engine(story_pipeline("stories260K"));
  Generator generator(engine);
  const RequestId dropped = generator.submit(greedy(engine, 50));
  const RequestId kept = generator.submit(greedy(engine, 5));
  generator.step();
  generator.cancel(dropped);
  while (!generator.idle()) {
    for (const Output& output : generator.step()) EXPECT_EQ(output.request, kept);
  }
  EXPECT_EQ(engine.totals().passes, 5);
}

TEST_F(Stories, TheContextEndsARequestAndRefusesALongerPrompt) {
  Engine engine(story_pipeline("stories260K", {{"context", "16"}}));
  const Output output = generate(engine, greedy(engine, 1000));
  EXPECT_EQ(output.ending->reason, Ending::Reason::length);
  EXPECT_EQ(output.tokens.size(), 16 - 5 + 1);
  EXPECT_THAT(refusal_of([&] { generate(engine, {.prompt = std::vector<Token>(17, 3)}); }),
              has_all({"17", "16"}));
  EXPECT_THAT(refusal_of([&] { generate(engine, {.prompt = {-1}}); }), has_all({"no token -1"}));
}

TEST_F(Stories, PagesThatMoveKeepTheirContents) {
  Engine engine(story_pipeline("stories260K"));
  Executor& executor = engine.executor();
  const std::vector<Token> filler(500, 7);
  const std::vector<Token> tokens = engine.tokenizer().encode(story_start);
  const auto feed = [&](Sequence& sequence, std::span<const Token> chain) {
    executor.run({{{&sequence, chain, 1}}});
    return std::vector(executor.logits(0).begin(), executor.logits(0).end());
  };
  Sequence large(executor.cache());
  Sequence late(executor.cache());
  feed(large, filler);
  feed(late, std::span(tokens).first(4));
  const int32_t place = late.pages(StateKind::full)[0].place();
  large.truncate(0);
  const auto moved = feed(late, std::span(tokens).subspan(4));
  EXPECT_LT(late.pages(StateKind::full)[0].place(), place);
  EXPECT_EQ(moved, feed(large, tokens));
}

}  // namespace
}  // namespace spillway::test
