// One model, stored in two ways, gives one answer.
#include <cmath>
#include <numeric>

#include "loaded_model.hpp"
#include "model/synth.hpp"
#include "rewritten_gguf.hpp"
#include "support/files.hpp"

namespace spillway::test {
namespace {

class Layout : public OnEachKernelSet {};
ON_EACH_KERNEL_SET(Layout);

TEST_P(Layout, TypesThatDifferFromLayerToLayerStreamAsTheirDecodedWeightsCompute) {
  const TemporaryFolder folder;
  synthesize({.shape = "tiny-qwen3", .mix = "EVERY"}, folder / "mixed.gguf");
  rewrite_gguf(folder / "mixed.gguf", folder / "plain.gguf", decode_to_f32);
  std::vector<Token> tokens(24);
  std::iota(tokens.begin(), tokens.end(), 100);
  const auto logits_from = [&](const std::string& file, const std::vector<Override>& overrides) {
    Engine engine(pipeline_for(folder / file, overrides));
    return logits_of(engine, tokens, 20);
  };
  const auto plain = logits_from("plain.gguf", {});
  const auto mixed = logits_from(
      "mixed.gguf",
      {{"tiers.tile", "16KiB"}, {"tiers.device.weights", "0"}, {"tiers.host.weights", "200KiB"}});
  double errors = 0;
  double squares = 0;
  for (size_t token = 0; token < tokens.size(); ++token) {
    for (size_t id = 0; id < plain[token].size(); ++id) {
      errors += std::pow(mixed[token].at(id) - plain[token][id], 2);
      squares += std::pow(plain[token][id], 2);
    }
  }
  // Each of 17 steps in a row may round its input to 127 levels of a peak of 4 deviations.
  const double allowed = std::sqrt(17) * 4 / 127 / std::sqrt(12);
  RecordProperty("relative_error", std::to_string(std::sqrt(errors / squares)));
  EXPECT_LE(std::sqrt(errors / squares), allowed);
}

TEST_P(Layout, RowsBeyond2To31WeightsAndBytesOfOneTensorGiveTheSameLogits) {
  constexpr Token hole = 1 << 20;  // rows of 2048 weights
  const TemporaryFolder folder;
  synthesize({.shape = "llama-3.2-1b", .mix = "Q8_0", .layers = 1}, folder / "near.gguf");
  rewrite_gguf(folder / "near.gguf", folder / "far.gguf", [](Tensor& tensor, std::string&) {
    if (tensor.name == "token_embd.weight") tensor.rows += hole;
  });
  const auto logits_at = [&](const std::string& file, Token token) {
    // Left to the policy, each ring would grow to hold the whole tensor.
    Engine engine(pipeline_for(folder / file, {{"tiers.device.weights", "64MiB"},
                                               {"tiers.host.weights", "64MiB"},
                                               {"tiers.device.ring", "128MiB"},
                                               {"tiers.host.ring", "128MiB"}}));
    return logits_of(engine, {&token, 1}, 1).front();
  };
  const std::vector<float> near = logits_at("near.gguf", 1000);
  const std::vector<float> far = logits_at("far.gguf", hole + 1000);
  ASSERT_EQ(far.size(), hole + near.size());
  EXPECT_EQ(std::count(far.begin(), far.begin() + hole, 0), hole);
  EXPECT_GT(std::ranges::max(near), 1);
  // Tiles end elsewhere, which may change the order of a sum.
  EXPECT_THAT(std::vector(far.begin() + hole, far.end()),
              testing::Pointwise(testing::FloatNear(1e-3F), near));
}

}  // namespace
}  // namespace spillway::test
