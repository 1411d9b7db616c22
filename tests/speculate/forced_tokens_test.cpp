#include <gmock/gmock.h>

#include "constraint/compiler.hpp"
#include "stories/stories.hpp"
#include "support/converted_model.hpp"

namespace spillway::test {
namespace {

std::vector<Request> constrained(const Engine& engine, const std::string& pattern, bool guess) {
  std::vector<Request> requests(3, greedy(engine, 150, "Tom had a red ball."));
  requests[1].sampling = {.temperature = 1, .top_k = 0, .top_p = 1, .seed = 1};
  requests[2].most_tokens = 4;
  const auto constraint =
      ConstraintCompiler(engine.tokenizer()).compile({AnswerForm::Kind::regex, pattern});
  for (Request& request : requests) {
    request.constraint = constraint;
    request.guess_forced_tokens = guess;
  }
  return requests;
}

// Returns how many passes that saved.
int64_t expect_plain_outputs(const Pipeline& plain, const Pipeline& drafted) {
  const std::string pattern =
      R"( One day, she saw a big [a-z]{3,6}\. She wanted to play with it, but [a-z ]{9,30}\.)";
  Engine reference(plain);
  Generator one_by_one(reference);
  const auto expected = generate(one_by_one, constrained(reference, pattern, false));
  EXPECT_THAT(expected[1].text, testing::MatchesRegex(pattern));

  Engine engine(drafted);
  Generator generator(engine);
  const auto outputs = generate(generator, constrained(engine, pattern, true));
  for (size_t i = 0; i < outputs.size(); ++i) {
    EXPECT_EQ(outputs[i].tokens, expected[i].tokens) << i;
    EXPECT_EQ(outputs[i].ending->logits_hash, expected[i].ending->logits_hash) << i;
  }
  return static_cast<int64_t>(reference.totals().passes - engine.totals().passes);
}

TEST_F(Stories, ForcedTokensSavePassesAndChangeNothingUnderAnyDraft) {
  const std::string model = "stories260K";
  const Keys lookup{{"policies.draft.plugin", "draft-lookup"}, {"policies.draft.nodes", "24"}};
  const Keys tree{{"policies.draft.model", story_model("stories-wide-Q4_K_M")},
                  {"policies.draft.nodes", "20"}};
  for (const Keys& keys : {Keys{}, Keys{{"pass_tokens", "8"}}, lookup, tree}) {
    EXPECT_GT(expect_plain_outputs(story_pipeline(model), story_pipeline(model, keys)), 0);
  }
}

TEST_F(Stories, ForcedTokensChangeNothingInAnyArchitecture) {
  for (const std::string model : converted_model_names) {
    SCOPED_TRACE(model);
    const Keys itself{{"policies.draft.model", converted_model_path(model)},
                      {"policies.draft.nodes", "6"}};
    expect_plain_outputs(converted_pipeline(model), converted_pipeline(model, itself));
  }
}

}  // namespace
}  // namespace spillway::test
