#include "stories.hpp"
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
  EXPECT_EQ(engine.runner().totals().passes, 49);
}

TEST_F(Stories, WhenTheCacheIsFullRequestsWaitOrAreComputedAgain) {
  Engine engine(story_pipeline("stories260K", {{"tiers.vram", "600KiB"}}));
  ASSERT_LT(engine.runner().limits().context, 12 * SPW_PAGE_SLOTS);
  Generator generator(engine);
  const auto requests = varied_requests(engine, 8, 200);
  uint64_t prompts = 0;
  for (const Request& request : requests) prompts += request.prompt.size();
  expect_same_as_alone(requests, generate(generator, requests));
  EXPECT_GT(generator.totals().prompt_tokens, prompts);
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
  EXPECT_LE(engine.runner().cache().used()[StateKind::full], pages_for(prefix) + 4 * 2);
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
  EXPECT_EQ(engine.runner().totals().passes, 5);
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
  Runner& runner = engine.runner();
  const std::vector<Token> filler(500, 7);
  const std::vector<Token> tokens = engine.tokenizer().encode(story_start);
  const auto feed = [&](Sequence& sequence, std::span<const Token> chain) {
    runner.run({{{&sequence, chain, 1}}});
    return std::vector(runner.logits(0).begin(), runner.logits(0).end());
  };
  Sequence large(runner.cache());
  Sequence late(runner.cache());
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
