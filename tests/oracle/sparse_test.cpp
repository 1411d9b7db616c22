// The converter's files of seeded models with sparse, latent or compressed attention, and of
// the other large ones, against transformers.
#include <cstring>
#include <numeric>

#include "loaded_model.hpp"
#include "pass/executor.hpp"
#include "rewritten_gguf.hpp"
#include "support/converted_model.hpp"
#include "support/refusals.hpp"

namespace spillway::test {
namespace {

constexpr std::array large_models = {"qwen4exp",   "glm5-next", "deepseek2",  "deepseek32",
                                     "glm-dsa",    "deepseek4", "deepseek41", "minimax-m2",
                                     "minimax-m3", "mimo2"};

class Sparse : public OnEachKernelSet {
 protected:
  // As one prompt, token by token, and with a first pass that ends inside a pool.
  void expect_match(const std::string& file, const std::string& name) const {
    const JsonDocument expected = read_converted_expected(name);
    Engine engine(pipeline_for(decoded(file)));
    for (const size_t at_once : {tokens_of(name).size(), size_t{1}, size_t{67}}) {
      const double error = worst_error(engine, expected.root(), at_once);
      RecordProperty(fmt::format("error_{}", at_once), std::to_string(error));
      EXPECT_LE(error, allowed_error(expected.root())) << at_once << " tokens in the first pass";
    }
  }

  static std::vector<Token> tokens_of(const std::string& name) {
    return tokens_in(read_converted_expected(name).root()["tokens"]);
  }

  std::string decoded(const std::string& name) const {
    rewrite_gguf(converted_model_path(name), folder_ / "model.gguf", decode_mxfp4);
    return folder_ / "model.gguf";
  }

 private:
  TemporaryFolder folder_;
};
ON_EACH_KERNEL_SET(Sparse);

TEST_P(Sparse, Qwen4WithBlocksStreamsAndNgramsMatches) { expect_match("qwen4exp", "qwen4exp"); }
TEST_P(Sparse, Qwen4WithUnmergedProjectionsMatches) {
  expect_match("qwen4exp-separate", "qwen4exp");
}
TEST_P(Sparse, Glm5WithKdaPoolsAndSinkhornMatches) { expect_match("glm5-next", "glm5-next"); }
TEST_P(Sparse, DeepSeekWithGroupsAndYarnMatches) { expect_match("deepseek2", "deepseek2"); }
TEST_P(Sparse, GlmDsaWithSharedIndexersMatches) { expect_match("glm-dsa", "glm-dsa"); }
TEST_P(Sparse, DeepSeek32WithAnIndexerInEachLayerMatches) {
  expect_match("deepseek32", "deepseek32");
}
TEST_P(Sparse, DeepSeek4WithCompressedKeysAndRoutingByTokenMatches) {
  expect_match("deepseek4", "deepseek4");
}
TEST_P(Sparse, DeepSeek41WithSharedEntriesCandidatesAndEngramsMatches) {
  expect_match("deepseek41", "deepseek41");
}
TEST_P(Sparse, MiniMax2WithWholeNormsMatches) { expect_match("minimax-m2", "minimax-m2"); }
TEST_P(Sparse, MiniMax3WithBlocksForEachHeadMatches) { expect_match("minimax-m3", "minimax-m3"); }
TEST_P(Sparse, MiMoWithSmallerValuesMatches) { expect_match("mimo2", "mimo2"); }
TEST_P(Sparse, MiMoWithUnmergedProjectionsMatches) { expect_match("mimo2-separate", "mimo2"); }
TEST_P(Sparse, Mistral3WithGrowingQueriesMatches) { expect_match("mistral3", "mistral3"); }

// Tiles of 4 KiB hold one or two heads of a latent's matrices, or a few rows of any other.
TEST_P(Sparse, EveryMixOfTiersGivesTheSameLogits) {
  const Override no_tiles = {"tiers.device.weights", "0"};
  const Override few_experts = {"tiers.device.experts", "15KiB"};
  const std::vector<std::vector<Override>> placements = {
      {{"tiers.device.weights", "60KiB"}},
      {no_tiles, few_experts},
      {no_tiles, few_experts, {"tiers.host.weights", "0"}, {"tiers.host.experts", "0"}}};
  for (const char* name : large_models) {
    const std::vector<Token> tokens = tokens_of(name);
    const auto logits_with = [&](std::vector<Override> placement) {
      placement.push_back({"tiers.tile", "4KiB"});
      Engine engine(pipeline_for(converted_model_path(name), placement));
      return logits_of(engine, tokens, 150);
    };
    const auto resident = logits_with({});
    for (const std::vector<Override>& placement : placements) {
      EXPECT_TRUE(logits_with(placement) == resident)
          << name << " with " << placement.size() << " caps";
    }
  }
}

TEST_P(Sparse, TilesAndExpertsThatTheCpuSharesMatch) {
  for (const char* name : large_models) {
    const JsonDocument expected = read_converted_expected(name);
    Engine engine(pipeline_for(decoded(name), {{"tiers.tile", "4KiB"},
                                               {"tiers.device.weights", "0"},
                                               {"tiers.device.experts", "15KiB"},
                                               {"kernels.host.plugin", "kernels-cpu"},
                                               {"kernels.host.options.threads", "1"},
                                               {"kernels.host.share", "0.6"}}));
    EXPECT_LE(worst_error(engine, expected.root(), 120), allowed_error(expected.root())) << name;
    EXPECT_GT(engine.totals().traffic[Road::cpu], 0) << name;
  }
}

class SparseOnCpu : public Sparse {};
INSTANTIATE_TEST_SUITE_P(, SparseOnCpu, testing::Values("cpu"),
                         [](const auto& each) { return each.param; });

// The generator has left each feature and each kind of weight out of transformers' model.
TEST_P(SparseOnCpu, AModelThatLacksOneFeatureWouldNotMatch) {
  for (const char* name : large_models) {
    const JsonDocument expected = read_converted_expected(name);
    const std::vector<JsonValue> shifts = expected.root()["ablations"].members();
    EXPECT_GT(shifts.size(), 20) << name;
    for (const JsonValue& shift : shifts) {
      EXPECT_GT(shift.get<double>(), 2 * expected.root()["bfloat16_error"].get<double>()) << name;
    }
  }
}

// Short contexts leave the selection out. A pass that reaches beyond the budget has one for all.
TEST_P(SparseOnCpu, TokensWithinTheBudgetGetTheSameLogitsWithAndWithoutASelection) {
  std::vector<Token> tokens(300);
  std::iota(tokens.begin(), tokens.end(), 0);
  for (const std::string name : {"qwen4exp", "glm5-next", "glm-dsa"}) {
    const auto logits_with = [&](int64_t budget, size_t at_once) {
      const TemporaryFolder folder;
      rewrite_gguf(converted_model_path(name), folder / "model.gguf", decode_to_f32,
                   {{name + ".attention.indexer.top_k", budget}});
      Pipeline pipeline = pipeline_for(folder / "model.gguf");
      pipeline.context = 512;
      Engine engine(pipeline);
      return logits_of(engine, tokens, at_once);
    };
    const auto sparse = logits_with(256, 300);
    const auto dense = logits_with(512, 300);
    EXPECT_TRUE(sparse == logits_with(256, 250)) << name;
    EXPECT_EQ(sparse[255], dense[255]) << name;
    EXPECT_NE(sparse[299], dense[299]) << name;
  }
}

TEST_P(SparseOnCpu, TheNgramTableIsNeverLoaded) {
  Engine engine(pipeline_for(converted_model_path("qwen4exp")));
  const Footprint& footprint = engine.executor().footprint();
  const auto& tensors = footprint.model().tensors;
  const auto table = std::ranges::find(tensors, "per_layer_token_embd.weight", &Tensor::name);
  ASSERT_NE(table, tensors.end());
  for (const Tile& tile : footprint.tiling().tiles) {
    EXPECT_TRUE(tile.extent.offset + tile.extent.bytes <= table->offset ||
                tile.extent.offset >= table->offset + table->bytes());
  }
}

// DeepSeek V3's cache has 576 numbers for a token and layer, where its keys and values have 40,960.
TEST_P(SparseOnCpu, LatentAttentionCachesOnlyTheLatent) {
  Engine engine(pipeline_for(converted_model_path("deepseek2")));
  const uint64_t layers = 3;
  const uint64_t numbers = 64 + 16;
  EXPECT_EQ(engine.executor().footprint().kv().token_bytes(), layers * (2 * numbers + 16));
}

// Two layers keep an entry of 64 numbers and an index key of 64 for each 4 tokens, and one keeps an
// entry for each 128. An entry takes 144 bytes, and a token's share is rounded up to 16.
TEST_P(SparseOnCpu, CompressedAttentionKeepsOnlyItsEntriesForGood) {
  Engine engine(pipeline_for(converted_model_path("deepseek4")));
  EXPECT_EQ(engine.executor().footprint().kv().token_bytes(), 2 * (48 + 48) + 16);
}

TEST_P(SparseOnCpu, ATableOfExpertsWithAnImpossibleChoiceIsRefused) {
  for (const int32_t choice : {6, -1, 0}) {
    const TemporaryFolder folder;
    rewrite_gguf(converted_model_path("deepseek4"), folder / "model.gguf",
                 [&](Tensor& tensor, std::string& bytes) {
                   if (tensor.name != "blk.1.ffn_gate_tid2eid.weight") return;
                   const std::array<int32_t, 2> row{0, choice};
                   std::memcpy(&bytes[5 * sizeof row], row.data(), sizeof row);
                 });
    EXPECT_THAT(refusal_of([&] { Engine engine(pipeline_for(folder / "model.gguf")); }),
                has_all({"ffn_gate_tid2eid", "token 5", "2 different ones below 6"}));
  }
}

}  // namespace
}  // namespace spillway::test
