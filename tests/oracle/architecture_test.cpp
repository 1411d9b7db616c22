// Seeded models against transformers.
#include <cstring>

#include "engine/vocabulary_reader.hpp"
#include "loaded_model.hpp"
#include "seeded_model.hpp"
#include "support/file_source.hpp"
#include "support/saved_model.hpp"

namespace spillway::test {
namespace {

namespace fs = std::filesystem;

class Logits : public OnEachKernelSet {
 protected:
  // As a share of what is allowed. Of the 80 tokens, the last 8 are decoded one by one.
  static double error_of(const fs::path& model, const std::string& expected_file,
                         const std::vector<Override>& overrides = {}) {
    const JsonDocument expected = read_expected(expected_file);
    Engine engine(pipeline_for(model, overrides));
    const double error = worst_error(engine, expected.root(), 72);
    RecordProperty(model.extension() == ".gguf" ? "gguf_error" : "error", std::to_string(error));
    return error / allowed_error(expected.root());
  }

  static void expect_both_formats_match(const std::string& name) {
    for (const std::string file : {"model.gguf", ""}) {
      EXPECT_LE(error_of(saved_model_path(name) / file, name + "/expected.json"), 1) << file;
    }
  }
};
ON_EACH_KERNEL_SET(Logits);

// Multiplies the bfloat16 tensors whose names contain `part` by 2^exponent, which is exact.
void scale_tensors(const SavedModel& model, const std::string& part, int exponent) {
  FileSource source;
  const ModelFiles files = read_model_files(source, model.path());
  for (const ModelFiles::Shard& shard : files.shards) {
    std::string bytes = read_file(shard.path);
    for (const Tensor& tensor : files.tensors) {
      if (tensor.shard != shard.id || tensor.name.find(part) == std::string::npos) continue;
      for (uint64_t at = tensor.offset; at < tensor.offset + tensor.bytes(); at += 2) {
        uint16_t weight = 0;
        std::memcpy(&weight, &bytes[at], 2);
        if (weight != 0) weight += exponent * 128;
        std::memcpy(&bytes[at], &weight, 2);
      }
    }
    write_file(shard.path, bytes);
  }
}

TEST_P(Logits, Llama3WithRotaryFactorsAndATiedOutputMatches) {
  expect_both_formats_match("llama3");
}
TEST_P(Logits, Llama2WithBiasesAndLinearScalingMatches) {
  expect_both_formats_match("llama2-biased");
}
TEST_P(Logits, MistralInShardsMatches) { expect_both_formats_match("mistral"); }
TEST_P(Logits, Qwen2WithBiasesMatches) { expect_both_formats_match("qwen2"); }
TEST_P(Logits, Qwen3WithItsOwnHeadSizeMatches) { expect_both_formats_match("qwen3"); }

TEST_P(Logits, ASeededModelOfTheDefaultShapeMatches) {
  const TemporaryFolder folder;
  write_seeded_default_shape(folder.path());
  EXPECT_LE(error_of(folder.path(), "default-shape.json"), 1);
}

TEST_P(Logits, AModelThatLacksOneFeatureWouldNotMatch) {
  const std::vector<std::array<std::string, 4>> edits = {
      {"llama3", "model.gguf", "rope.freq_base", "rope.freq_none"},
      {"llama3", "config.json", R"("llama3")", R"("default")"},
      {"llama3", "config.json", R"("high_freq_factor": 4)", R"("high_freq_factor": 2)"},
      {"llama2-biased", "config.json", R"("linear")", R"("default")"},
      {"mistral", "config.json", "rms_norm_eps", "unread"},
      {"qwen2", "config.json", "rope_theta", "unread"},
      {"qwen3", "config.json", "rms_norm_eps", "unread"}};
  for (const auto& [name, file, from, to] : edits) {
    const SavedModel model(name);
    model.replace(file, from, to);
    const fs::path path = model.path() / (file == "model.gguf" ? file : "");
    EXPECT_GT(error_of(path, name + "/expected.json"), 1) << name << " without " << from;
  }
}

TEST_P(Logits, ActivationsFarAbove65504GiveTheSameLogits) {
  const SavedModel model("mistral");
  // The residual, the keys, the values and the feed-forward's product all grow a millionfold.
  for (const char* part : {"token_embd", "attn_k", "attn_v", "ffn_up"})
    scale_tensors(model, part, 20);
  scale_tensors(model, "attn_q", -20);
  model.replace("config.json", R"("rms_norm_eps": 0.01)", R"("rms_norm_eps": 10995116277.76)");
  EXPECT_LE(error_of(model.path(), "mistral/expected.json"), 1);
}

TEST_P(Logits, TensorsAtOddOffsetsGiveTheSameLogitsFromEveryTier) {
  const SavedModel model("qwen2");
  std::string bytes = read_file(model.path() / "model.safetensors");
  ++bytes[0];  // the header's length, which was a multiple of 8
  write_file(model.path() / "model.safetensors", bytes.insert(9, " "));
  const Override no_device = {"tiers.device.weights", "0"};
  const std::vector<std::vector<Override>> placements = {
      {}, {no_device}, {no_device, {"tiers.host.weights", "0"}}};
  for (const std::vector<Override>& placement : placements) {
    EXPECT_LE(error_of(model.path(), "qwen2/expected.json", placement), 1);
  }
}

TEST(SavedTokenizers, EachGivesTheIdsThatTransformersGives) {
  for (const std::string name : saved_model_names) {
    FileSource source;
    const Tokenizer tokenizer(
        read_vocabulary(read_model_files(source, saved_model_path(name)).metadata));
    const JsonDocument expected = read_expected(name + "/expected.json");
    ASSERT_EQ(expected.root()["texts"].items().size(), 5);
    for (const JsonValue& each : expected.root()["texts"].items()) {
      std::vector<Token> ids = tokens_in(each["ids"]);
      if (ids.at(0) == ids.at(1)) ids.erase(ids.begin());  // transformers doubles a written BOS
      EXPECT_EQ(tokenizer.encode(each["text"].text_or(), {.parse_special = true}), ids)
          << name << ": " << each["text"].text_or();
    }
  }
}

}  // namespace
}  // namespace spillway::test
