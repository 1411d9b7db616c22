#include <cmath>
#include <limits>

#include "helpers.hpp"
#include "model/synth/blueprint.hpp"

namespace spillway::test {
namespace {

const Attention& attention_of(const Model& model, uint32_t layer = 0) {
  return std::get<Attention>(model.blocks.at(2 * layer).steps.at(1));
}
const Linear& linear_of(const Model& model, size_t block, size_t step) {
  return std::get<Linear>(model.blocks.at(block).steps.at(step));
}

uint64_t rows_of(const Model& model, size_t block, size_t step, size_t projection) {
  return model.tensors[linear_of(model, block, step).projections.at(projection).weights].rows;
}
const std::vector<float>& frequencies_of(const Model& model) {
  return model.vectors.at(attention_of(model).frequencies);
}
void drop_tensor(ModelFiles& files, const std::string& name) {
  std::erase_if(files.tensors, [&](const Tensor& tensor) { return tensor.name == name; });
}
void overwrite_first_weight(SyntheticModel& model, const std::string& name, float value) {
  std::fstream(model.path, std::ios::in | std::ios::out | std::ios::binary)
      .seekp(static_cast<std::streamoff>(tensor_named(model.files, name).offset))
      .write(reinterpret_cast<const char*>(&value), sizeof value);
}

TEST(Describe, ARealFileWithoutARotaryBaseGetsLlamas) {
  REQUIRE_TEST_DATA();
  FileSource source;
  const Model model =
      describe_model(read_model_files(source, data_file("stories260K/stories260K.gguf")), source);
  EXPECT_EQ(model.blocks.size(), 10);
  EXPECT_EQ(model.trained_context, 128);
  EXPECT_EQ(model.vocabulary(), 512);
  EXPECT_EQ(model.hidden(), 64);
  EXPECT_EQ(rows_of(model, 0, 0, 1), 32);
  EXPECT_EQ(rows_of(model, 1, 0, 0), 172);
  EXPECT_EQ(model.tensors[model.output.projections.at(0).weights].rows, 512);
  EXPECT_EQ(frequencies_of(model), (std::vector{1.0F, 0.1F, 0.01F, 0.001F}));
}

TEST(Describe, EachRotaryFrequencyIsDividedByItsFactor) {
  SyntheticModel llama("tiny-llama");
  overwrite_first_weight(llama, "rope_freqs.weight", 4);
  const Model model = llama.describe();
  EXPECT_FLOAT_EQ(frequencies_of(model).front(), 0.25);
  EXPECT_FLOAT_EQ(frequencies_of(model).at(16), 1 / std::sqrt(500000.0F) / 8);
}

TEST(Describe, LinearScalingSlowsEveryFrequencyUnlessItsTypeIsNone) {
  SyntheticModel llama("tiny-llama-biased");
  EXPECT_FLOAT_EQ(frequencies_of(llama.describe()).at(8), 0.01F / 4);
  llama.files.metadata.set("llama.rope.scaling.factor", 0.0);
  llama.files.metadata.set("llama.rope.scale_linear", 2.0);
  EXPECT_FLOAT_EQ(frequencies_of(llama.describe()).at(8), 0.01F / 2);
  llama.files.metadata.set("llama.rope.scaling.type", std::string("none"));
  EXPECT_FLOAT_EQ(frequencies_of(llama.describe()).at(8), 0.01F);
}

TEST(Describe, QwenPairsHalvesAndLlamaPairsNeighbours) {
  EXPECT_FALSE(attention_of(SyntheticModel("tiny-llama").describe()).rotary_halves);
  EXPECT_TRUE(attention_of(SyntheticModel("tiny-qwen2").describe()).rotary_halves);
  EXPECT_TRUE(attention_of(SyntheticModel("tiny-qwen3").describe()).rotary_halves);
}

TEST(Describe, AStatedHeadSizeBeatsHiddenOverHeads) {
  const Model model = SyntheticModel("tiny-qwen3").describe();
  EXPECT_EQ(model.hidden(), 256);
  EXPECT_EQ(model.tensors[linear_of(model, 0, 2).projections.at(0).weights].columns, 4 * 128);
  EXPECT_FLOAT_EQ(attention_of(model).scale, 1 / std::sqrt(128.0F));
  EXPECT_EQ(frequencies_of(model).size(), 64);
}

TEST(Describe, WithoutAnOutputMatrixTheEmbeddingServes) {
  SyntheticModel qwen("tiny-qwen3");
  const Model untied = qwen.describe();
  EXPECT_EQ(untied.tensors.at(untied.output.projections.at(0).weights).name, "output.weight");
  drop_tensor(qwen.files, "output.weight");
  const Model tied = qwen.describe();
  EXPECT_EQ(tied.output.projections.at(0).weights, tied.embedding);
}

TEST(Describe, OnlyTheVectorsAreReadAndEachOnce) {
  SyntheticModel qwen("tiny-qwen2");
  qwen.source.reads = qwen.source.bytes_read = 0;
  const Model model = qwen.describe();
  EXPECT_EQ(qwen.source.reads, 4 * 5 + 1);
  EXPECT_EQ(qwen.source.bytes_read, (4 * (3 * 256 + 2 * 64) + 256) * sizeof(float));
  EXPECT_EQ(model.vectors.at(linear_of(model, 6, 0).projections.at(1).bias.value()),
            decode_tensor(qwen.source, tensor_named(qwen.files, "blk.3.attn_k.bias")));
}

TEST(Describe, ASlidingWindowThatALlamaFileGivesIsInEveryLayer) {
  SyntheticModel llama("tiny-llama");
  llama.files.metadata.set("llama.attention.sliding_window", 1024);
  const Model model = llama.describe();
  for (uint32_t layer = 0; layer < 4; ++layer) EXPECT_EQ(attention_of(model, layer).window, 1024);
  EXPECT_GT(model.trained_context, 1024);
}

// The sizes and windows are those of each model's config.json.
TEST(Describe, Mistral7Bv01HasItsWindowThoughItsFileLeavesItOut) {
  const Blueprint llama3 = draw_blueprint({.shape = "llama-3.1-8b", .mix = "Q4_K_M"});
  ModelFiles mistral{llama3.metadata, llama3.tensors};
  drop_tensor(mistral, "rope_freqs.weight");
  mistral.metadata.set("llama.context_length", 32768);
  mistral.metadata.set("llama.rope.freq_base", 10000.0);
  const auto window_with = [&](const std::string& key, const Metadata::Value& value) {
    ModelFiles files = mistral;
    files.metadata.set(key, value);
    return attention_of(outline_model(files), 31).window;
  };
  for (uint32_t layer = 0; layer < 32; layer += 5) {
    EXPECT_EQ(attention_of(outline_model(mistral), layer).window, 4096);
  }
  EXPECT_EQ(window_with("llama.context_length", 8192), 4096);  // OpenChat 3.5
  EXPECT_EQ(window_with("llama.rope.freq_base", 1e6), 0);      // v0.2 and v0.3
  EXPECT_EQ(window_with("llama.rope.scaling.type", std::string("yarn")), 0);
  EXPECT_EQ(window_with("llama.attention.sliding_window", 0), 0);
  mistral.rows_as_trained = true;  // a folder's config.json says whether there is one
  EXPECT_EQ(attention_of(outline_model(mistral)).window, 0);
}

TEST(Describe, AKeyOfAnOddTypeWithOneReadingIsRead) {
  SyntheticModel llama("tiny-llama");
  Metadata& keys = llama.files.metadata;
  keys.set("llama.context_length", 2048.0);
  keys.set("llama.attention.causal", 1);
  keys.set("llama.attention.sliding_window", Metadata::Integers{64, 64, 64, 64});
  const Model model = llama.describe();
  EXPECT_EQ(model.trained_context, 2048);
  EXPECT_EQ(attention_of(model).window, 64);
  keys.set("llama.attention.sliding_window", Metadata::Integers{64, 64, 64, 32});
  EXPECT_THAT(llama.refusal(), has_all({"sliding_window is a list of integers"}));
}

TEST(Describe, KeysThatAreImpossibleOrWouldChangeTheAnswerAreRefusedByName) {
  const std::vector<std::tuple<std::string, Metadata::Value, std::string>> cases = {
      {"general.architecture", std::string("mamba"), "mamba, which is not supported"},
      {"general.type", std::string("adapter"), "add-on"},
      {"llama.rope.scaling.type", std::string("longrope"), "rope.scaling.type is longrope"},
      {"llama.rope.scaling.attn_factor", 1.2, "attn_factor is 1.2"},
      {"llama.rope.scale", 4.0, "rope.scale is 4"},
      {"llama.tensor_data_layout", std::string("transposed"), "layout is transposed"},
      {"llama.expert_count", 8, "lacks the key llama.expert_used_count"},
      {"llama.attn_logit_softcapping", 50.0, "capped attention scores"},
      {"llama.attention.causal", false, "attention.causal is false"},
      {"llama.attention.value_length", 32, "value_length is 32"},
      {"llama.block_count", 4294967295, "block_count is 4294967295, but must be from 1 to 1024"},
      {"llama.block_count", 5, "lacks the tensor blk.4.attn_norm.weight"},
      {"llama.block_count", 3, "has the tensor blk.3."},
      {"llama.attention.head_count", 0, "head_count is 0"},
      {"llama.attention.head_count", Metadata::Integers{4, 4}, "head_count is a list"},
      {"llama.attention.head_count_kv", 3, "a divisor of the 4 heads"},
      {"llama.attention.key_length", 63, "key_length is 63"},
      {"llama.rope.dimension_count", 128, "dimension_count is 128"},
      {"llama.rope.freq_base", std::nan(""), "freq_base is nan"},
      {"llama.attention.layer_norm_rms_epsilon", -1.0, "epsilon is -1"},
      {"llama.embedding_length", 512, "token_embd.weight has the shape 512 x 256"},
      {"llama.feed_forward_length", 256, "512 x 256, but the model's sizes call for 256 x 256"},
  };
  SyntheticModel llama("tiny-llama");
  const Metadata original = llama.files.metadata;
  llama.source.reads = 0;
  for (const auto& [key, value, message] : cases) {
    llama.files.metadata = original;
    llama.files.metadata.set(key, value);
    EXPECT_THAT(llama.refusal(), has_all({"model.gguf", message}));
  }
  EXPECT_EQ(llama.source.reads, 0);
}

TEST(Describe, ATensorThatIsMissingTransposedOrUnknownIsNamed) {
  SyntheticModel qwen("tiny-qwen3");
  const ModelFiles original = qwen.files;
  drop_tensor(qwen.files, "blk.2.attn_k_norm.weight");
  EXPECT_THAT(qwen.refusal(), has_all({"lacks the tensor blk.2.attn_k_norm.weight"}));

  qwen.files = original;
  Tensor& down = tensor_named(qwen.files, "blk.3.ffn_down.weight");
  std::swap(down.rows, down.columns);
  EXPECT_THAT(qwen.refusal(), has_all({"blk.3.ffn_down.weight", "512 x 256", "256 x 512"}));

  qwen.files = original;
  qwen.files.tensors.push_back({"blk.0.ffn_down.gain", SPW_TYPE_F32, 1, 1, 4});
  EXPECT_THAT(qwen.refusal(), has_all({"blk.0.ffn_down.gain", "change the answer"}));
}

TEST(Describe, AVectorThatWouldPoisonTheLogitsIsRefused) {
  SyntheticModel llama("tiny-llama");
  overwrite_first_weight(llama, "rope_freqs.weight", 0);
  EXPECT_THAT(llama.refusal(), has_all({"rope_freqs", "divided by 0"}));
  overwrite_first_weight(llama, "blk.1.ffn_norm.weight", std::numeric_limits<float>::quiet_NaN());
  EXPECT_THAT(llama.refusal(), has_all({"blk.1.ffn_norm.weight", "NaN"}));
}

}  // namespace
}  // namespace spillway::test
