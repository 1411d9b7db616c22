#include "stories/stories.hpp"

#include <random>

#include "support/converted_model.hpp"

namespace spillway::test {

std::string story_model(const std::string& name) {
  return data_file("stories260K/" + name + ".gguf");
}

Pipeline story_pipeline(const std::string& model, const Keys& keys, const std::string& kernels) {
  std::vector<Override> overrides{{"model", story_model(model), "--model"},
                                  {"context", "512"},
                                  {"kernels.device.plugin", kernel_plugin(kernels)},
                                  {"kernels.host.plugin", "none"},
                                  {"policies.draft.plugin", "none"},
                                  {"tiers.warm_start", "false"}};
  if (kernels == "cpu") overrides.push_back({"kernels.device.options.threads", "1"});
  for (const auto& [key, value] : keys) overrides.push_back({key, value});
  return read_pipeline({}, overrides);
}

Pipeline converted_pipeline(const std::string& model, Keys keys, const std::string& kernels) {
  keys.insert(keys.begin(), {"context", "1024"});
  Pipeline pipeline = story_pipeline(model, keys, kernels);
  pipeline.model = converted_model_path(model);
  return pipeline;
}

Request random_prompt(size_t length, uint64_t tokens, uint32_t seed) {
  Request request{.most_tokens = tokens,
                  .sampling = {.temperature = 0},
                  .ignore_turn_end = true,
                  .hash_logits = true};
  std::mt19937 random(seed);
  request.prompt.resize(length);
  for (Token& token : request.prompt) token = static_cast<Token>(random() % 256);
  return request;
}

Request greedy(const Engine& engine, uint64_t tokens, std::string_view prompt) {
  return {.prompt = engine.tokenizer().encode(prompt),
          .most_tokens = tokens,
          .sampling = {.temperature = 0},
          .hash_logits = true};
}

std::vector<Output> generate(Generator& generator, const std::vector<Request>& requests) {
  std::map<RequestId, Output> wholes;
  for (const Request& request : requests) wholes[generator.submit(request)];
  while (!generator.idle()) {
    for (const Output& output : generator.step()) {
      Output& whole = wholes.at(output.request);
      whole.text += output.text;
      whole.tokens.insert(whole.tokens.end(), output.tokens.begin(), output.tokens.end());
      whole.ending = output.ending;
    }
  }
  std::vector<Output> outputs;
  for (auto& [id, whole] : wholes) {
    EXPECT_EQ(whole.ending.value().error, "");
    outputs.push_back(std::move(whole));
  }
  return outputs;
}

Output generate(Engine& engine, const Request& request) {
  Generator generator(engine);
  return generate(generator, {request})[0];
}

void StoriesOnEach::SetUp() {
  REQUIRE_TEST_DATA();
  if (GetParam() != "cuda") return;
  if (const auto reason = PluginLoader().obstacle("kernels-cuda")) GTEST_SKIP() << *reason;
}

}  // namespace spillway::test
