#include <gmock/gmock.h>

#include "stories/stories.hpp"

namespace spillway::test {
namespace {

// The logprobs of each request's tokens but the first: the prompt's, if it has them, and then its
// own.
std::vector<std::vector<float>> chosen_logprobs(Generator& generator,
                                                const std::vector<Request>& requests) {
  std::vector<RequestId> ids;
  ids.reserve(requests.size());
  for (const Request& request : requests) ids.push_back(generator.submit(request));
  std::vector<std::vector<float>> chosen(requests.size());
  while (!generator.idle()) {
    for (const Output& output : generator.step()) {
      for (const auto* list : {&output.prompt_logprobs, &output.logprobs}) {
        for (const Logprobs& entry : *list) chosen[output.request - ids[0]].push_back(entry.chosen);
      }
    }
  }
  return chosen;
}

TEST_F(Stories, APromptHasTheLogprobsOfItsTokensAsTheyWereGenerated) {
  Engine plain(story_pipeline("stories260K"));
  Request writing = greedy(plain, 300, "");
  writing.logprobs = 0;
  Generator writer(plain);
  const std::vector<float> expected = chosen_logprobs(writer, {writing})[0];
  std::vector<Token> story = generate(plain, writing).tokens;
  story.insert(story.begin(), writing.prompt[0]);
  ASSERT_EQ(expected.size(), 300);

  std::vector<Request> requests;
  for (const auto& [length, more] : {std::pair(301, 0), {290, 11}, {1, 0}, {1, 3}, {2, 0}}) {
    Request& request = requests.emplace_back(writing);
    request.prompt.assign(story.begin(), story.begin() + length);
    request.most_tokens = more;
    request.score_prompt = true;
  }
  for (const Keys& keys :
       {Keys{}, Keys{{"pass_tokens", "7"}},
        Keys{{"policies.draft.plugin", "draft-lookup"}, {"policies.draft.nodes", "24"}}}) {
    Engine engine(story_pipeline("stories260K", keys));
    Generator generator(engine);
    generate(generator, {writing});  // which leaves the story in the prefix cache
    const auto scored = chosen_logprobs(generator, requests);
    for (size_t i = 0; i < requests.size(); ++i) {
      const size_t count = requests[i].prompt.size() - 1 + requests[i].most_tokens;
      EXPECT_THAT(scored[i], testing::ElementsAreArray(expected.data(), count)) << i;
    }
  }
}

}  // namespace
}  // namespace spillway::test
