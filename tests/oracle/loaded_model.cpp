#include "loaded_model.hpp"

#include <cmath>

#include "pass/executor.hpp"
#include "support/converted_model.hpp"
#include "support/saved_model.hpp"

namespace spillway::test {

void OnEachKernelSet::SetUp() {
  if (GetParam() != "cuda") return;
  if (const auto obstacle = PluginLoader().obstacle("kernels-cuda")) {
    GTEST_SKIP() << "needs a GPU: " << *obstacle;
  }
}

Pipeline OnEachKernelSet::pipeline_for(const std::string& model, std::vector<Override> overrides) {
  overrides.push_back({"model", model, "-m"});
  overrides.push_back({"context", "320"});
  overrides.push_back({"kernels.device.plugin", kernel_plugin(GetParam())});
  overrides.insert(overrides.begin(), {"kernels.host.plugin", "none"});
  return read_pipeline({}, overrides);
}

double OnEachKernelSet::allowed_error(const JsonValue& expected) {
  return expected[GetParam() == "cuda" ? "bfloat16_error" : "float16_error"].get<double>();
}

JsonDocument read_expected(const std::string& relative) {
  return {relative, read_file(saved_model_path(relative))};
}

JsonDocument read_converted_expected(const std::string& name) {
  return {name, read_file(converted_model_path(name).replace_extension(".json"))};
}

std::vector<Token> tokens_in(const JsonValue& list) {
  std::vector<Token> tokens;
  for (const JsonValue& id : list.items()) tokens.push_back(static_cast<Token>(id.get<int64_t>()));
  return tokens;
}

std::vector<std::vector<float>> logits_of(Engine& engine, std::span<const Token> tokens,
                                          size_t at_once) {
  Executor& executor = engine.executor();
  Sequence sequence(executor.cache());
  std::vector<std::vector<float>> rows;
  for (size_t count = at_once; rows.size() < tokens.size(); count = 1) {
    executor.run({.feeds = {{&sequence, tokens.subspan(rows.size(), count), count}}});
    for (size_t output = 0; output < count; ++output) {
      const std::span<const float> row = executor.logits(output);
      rows.emplace_back(row.begin(), row.end());
    }
  }
  return rows;
}

double worst_error(Engine& engine, const JsonValue& expected, size_t at_once) {
  return worst_error(logits_of(engine, tokens_in(expected["tokens"]), at_once), expected);
}

double worst_error(const std::vector<std::vector<float>>& computed, const JsonValue& expected) {
  double worst = -1;
  for (const JsonValue& row : expected["rows"].items()) {
    const std::vector<float>& logits = computed.at(row["position"].get<int64_t>());
    const std::vector<JsonValue> values = row["logits"].items();
    size_t index = 0;
    for (const Token id : tokens_in(row["ids"])) {
      const double error = std::abs(logits.at(id) - values.at(index++).get<double>());
      if (std::isnan(error)) return error;
      worst = std::max(worst, error);
    }
  }
  return worst >= 0 ? worst : std::nan("");
}

}  // namespace spillway::test
