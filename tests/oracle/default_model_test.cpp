// The default model against transformers. It comes through the hub's cache, as it does for a user,
// unless SPILLWAY_TEST_DEFAULT_MODEL names a folder with it.
#include <cstdlib>

#include "base/error.hpp"
#include "engine/generator.hpp"
#include "hub/locator.hpp"
#include "loaded_model.hpp"
#include "text/chat_template.hpp"

namespace spillway::test {
namespace {

class DefaultModel : public OnEachKernelSet {};
ON_EACH_KERNEL_SET(DefaultModel);

Output greedy_answer(Engine& engine, const std::vector<Token>& prompt) {
  Generator generator(engine);
  generator.submit({.prompt = prompt, .most_tokens = 32, .sampling = {.temperature = 0}});
  Output whole;
  while (!generator.idle()) {
    for (const Output& output : generator.step()) {
      whole.text += output.text;
      whole.tokens.insert(whole.tokens.end(), output.tokens.begin(), output.tokens.end());
    }
  }
  return whole;
}

TEST_P(DefaultModel, GreedyAnswersAndLogitsMatchOnFivePrompts) {
  const char* folder = std::getenv("SPILLWAY_TEST_DEFAULT_MODEL");
  std::string path;
  try {
    path = hub_locator(RuntimeOptions().progress)(folder != nullptr ? folder : "").path;
  } catch (const Failure& failure) {
    GTEST_SKIP() << "needs the default model: " << failure.what();
  }
  Engine engine(pipeline_for(path));
  const ChatTemplate chat(engine.tokenizer());
  const JsonDocument answers = read_expected("default-model.json");
  ASSERT_EQ(answers.root().items().size(), 5);
  double worst = 0;
  for (const JsonValue& expected : answers.root().items()) {
    const ChatMessage question{"user", std::string(expected["prompt"].text_or())};
    SCOPED_TRACE(question.content);
    const std::vector<Token> tokens = tokens_in(expected["tokens"]);
    const auto answer_start = tokens.begin() + expected["prompt_tokens"].get<int64_t>();
    const std::vector<Token> prompt = chat.apply_to_texts({&question, 1}).tokens;
    ASSERT_EQ(prompt, std::vector(tokens.begin(), answer_start));

    const Output answer = greedy_answer(engine, prompt);
    EXPECT_EQ(answer.text, expected["answer"].text_or());
    EXPECT_EQ(answer.tokens, std::vector(answer_start, tokens.end()));
    const double error = worst_error(engine, expected, tokens.size() - 1);
    EXPECT_LE(error, allowed_error(expected));
    worst = std::max(worst, error);
  }
  RecordProperty("worst_error", std::to_string(worst));
}

}  // namespace
}  // namespace spillway::test
