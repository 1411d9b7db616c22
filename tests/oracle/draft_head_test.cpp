// Each draft head, against a layer of transformers' that make_heads.py has wired as one.
#include "speculate/draft_head.hpp"

#include "loaded_model.hpp"
#include "rewritten_gguf.hpp"
#include "support/converted_model.hpp"

namespace spillway::test {
namespace {

constexpr std::array models_with_heads = {"qwen35",    "qwen35moe",  "glm4moe", "qwen4exp",
                                          "glm5-next", "deepseek32", "glm-dsa", "mimo2",
                                          "deepseek2", "deepseek4"};

// In two passes of 60 tokens, and then one by one.
std::vector<std::vector<float>> head_logits(Engine& engine, std::span<const Token> tokens) {
  Executor& main = engine.executor();
  Sequence text(main.cache());
  main.run({{{&text, tokens.first(tokens.size() - 1), 1}}});
  std::vector<float> states;
  main.read_hidden_states(0, tokens.size() - 1, states);
  const uint64_t width = engine.model().hidden_state_width();
  std::vector<std::vector<float>> rows;
  engine.draft_head()->run(main, [&](Executor& head) {
    Sequence sequence(head.cache());
    for (size_t count = 60; rows.size() + 1 < tokens.size(); count = rows.size() < 120 ? 60 : 1) {
      head.run({.feeds = {{&sequence, tokens.subspan(rows.size() + 1, count), count}},
                .received = std::span(states).subspan(rows.size() * width, count * width)});
      for (size_t i = 0; i < count; ++i) {
        rows.emplace_back(head.logits(i).begin(), head.logits(i).end());
      }
    }
  });
  return rows;
}

class Heads : public OnEachKernelSet {};
ON_EACH_KERNEL_SET(Heads);

TEST_P(Heads, EachMatches) {
  for (const std::string name : models_with_heads) {
    const TemporaryFolder folder;
    // Without their quantised types, whose activations have 8 bits.
    const auto decode = [](Tensor& tensor, std::string& bytes) {
      if (tensor.type == SPW_TYPE_Q8_0) decode_to_f32(tensor, bytes);
      decode_mxfp4(tensor, bytes);
    };
    for (const std::string& file : {name, "mtp-" + name}) {
      if (!exists(converted_model_path(file))) continue;
      rewrite_gguf(converted_model_path(file), folder / (file + ".gguf"), decode);
    }
    Engine engine(pipeline_for(folder / (name + ".gguf"), {{"policies.draft.head", "true"}}));
    const JsonDocument expected = read_converted_expected(name + "-head");
    const double error =
        worst_error(head_logits(engine, tokens_in(expected.root()["tokens"])), expected.root());
    RecordProperty(name, std::to_string(error));
    EXPECT_LE(error, allowed_error(expected.root())) << name;
  }
}

}  // namespace
}  // namespace spillway::test
