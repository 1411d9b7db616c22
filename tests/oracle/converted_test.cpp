// The converter's files of seeded models with experts, windows and DeltaNet, against transformers.
#include <set>

#include "loaded_model.hpp"
#include "rewritten_gguf.hpp"
#include "support/converted_model.hpp"
#include "support/file_source.hpp"
#include "support/refusals.hpp"
#include "support/saved_model.hpp"

namespace spillway::test {
namespace {

constexpr size_t whole_prompt = 160;

class Converted : public OnEachKernelSet {
 protected:
  static void expect_match(const std::filesystem::path& model, const JsonValue& expected,
                           double allowed) {
    Engine engine(pipeline_for(model));
    for (const size_t at_once : {whole_prompt, size_t{1}}) {
      const double error = worst_error(engine, expected, at_once);
      RecordProperty(at_once == 1 ? "decode_error" : "prompt_error", std::to_string(error));
      EXPECT_LE(error, allowed) << "with " << at_once << " tokens in the first pass";
    }
  }

  void expect_match(const std::string& name) const {
    const JsonDocument expected = read_converted_expected(name);
    expect_match(converted_model_path(name), expected.root(), allowed_error(expected.root()));
  }

  void expect_reconfigured_match(const std::string& original, const std::string& name) const {
    const JsonDocument expected = read_converted_expected(name);
    const SavedModel model(original);
    write_file(model.path() / "config.json", expected.root()["config"].text_or());
    expect_match(model.path(), expected.root(), allowed_error(expected.root()));
  }
};
ON_EACH_KERNEL_SET(Converted);

TEST_P(Converted, MixtralMatches) { expect_match("mixtral"); }
TEST_P(Converted, Qwen3WithExpertsAndYarnMatches) { expect_match("qwen3moe"); }
TEST_P(Converted, Qwen35Matches) { expect_match("qwen35"); }
TEST_P(Converted, Qwen35WithFusedAndSharedExpertsMatches) { expect_match("qwen35moe"); }
TEST_P(Converted, Gemma3Matches) { expect_match("gemma3"); }
TEST_P(Converted, Gemma4WithLayerInputsAndSharedKeysMatches) { expect_match("gemma4"); }
TEST_P(Converted, Gemma4WithExpertsAndKeysAsValuesMatches) { expect_match("gemma4moe"); }
TEST_P(Converted, Glm4MoeMatches) { expect_match("glm4moe"); }

TEST_P(Converted, GraniteMoeMatches) { expect_match("granitemoe"); }

// Their tensors lie at random in three shards.
TEST_P(Converted, MixturesFromSafetensorsMatchFromEveryTier) {
  const Override small_device = {"tiers.device.experts", "15KiB"};
  const std::vector<std::vector<Override>> placements = {
      {}, {small_device}, {small_device, {"tiers.host.experts", "80KiB"}}};
  for (const char* name : {"mixtral", "qwen3moe", "qwen3moe-fused", "granitemoe"}) {
    const JsonDocument expected = read_converted_expected(name);
    for (const std::vector<Override>& placement : placements) {
      Engine engine(pipeline_for(converted_model_path(name).replace_extension(), placement));
      EXPECT_LE(worst_error(engine, expected.root(), 120), allowed_error(expected.root()))
          << name << " with " << placement.size() << " caches held down";
    }
  }
}

TEST_P(Converted, ExpertsThatTheHostSharesMatch) {
  for (const char* name : {"mixtral", "qwen3moe", "qwen35moe", "gemma4moe", "glm4moe"}) {
    const JsonDocument expected = read_converted_expected(name);
    Engine engine(pipeline_for(converted_model_path(name), {{"tiers.device.experts", "15KiB"},
                                                            {"kernels.host.plugin", "kernels-cpu"},
                                                            {"kernels.host.share", "0.7"}}));
    for (const size_t at_once : {1, 20}) {
      EXPECT_LE(worst_error(engine, expected.root(), at_once), allowed_error(expected.root()))
          << name << " with " << at_once << " tokens in the first pass";
    }
    const PassTotals& totals = engine.totals();
    EXPECT_GT(totals.traffic[Road::cpu], 0) << name;
    EXPECT_GT(totals.traffic[Road::link], 0) << name;
  }
}

TEST_P(Converted, GptOssMatches) {
  const TemporaryFolder folder;
  rewrite_gguf(converted_model_path("gpt-oss"), folder / "model.gguf", decode_mxfp4);
  const JsonDocument expected = read_converted_expected("gpt-oss");
  expect_match(folder / "model.gguf", expected.root(), allowed_error(expected.root()));
}

// 8-bit activations keep as many bits as bfloat16 does, of a block's largest.
TEST_P(Converted, GptOssInMxfp4Matches) {
  const JsonDocument expected = read_converted_expected("gpt-oss");
  expect_match(converted_model_path("gpt-oss"), expected.root(),
               expected.root()["bfloat16_error"].get<double>());
}

TEST_P(Converted, MistralBeyondItsWindowMatches) {
  expect_reconfigured_match("mistral", "mistral-window");
}
TEST_P(Converted, Qwen3WithYarnAndOneWindowedLayerMatches) {
  expect_reconfigured_match("qwen3", "qwen3-yarn-window");
}

TEST(ConvertedTokenizer, FollowsTheNormalizerThatItsFileStates) {
  const TemporaryFolder folder;
  const auto tokenizer_with = [&](const std::string& rule, bool value) {
    Pipeline pipeline = read_pipeline();
    pipeline.model = folder / "model.gguf";
    rewrite_gguf(converted_model_path("qwen3moe"), pipeline.model, decode_mxfp4,
                 {{"tokenizer.ggml.normalizer." + rule, value}});
    return load_tokenizer(pipeline, {});
  };
  for (const bool composes : {true, false}) {
    const Tokenizer tokenizer = tokenizer_with("nfc", composes);
    EXPECT_EQ(tokenizer.encode("e\u0301") == tokenizer.encode("\u00e9"), composes);
  }
  EXPECT_THAT(refusal_of([&] { tokenizer_with("lowercase", true); }),
              has_all({"normalizer.lowercase", "not supported"}));
}

// The tests above would notice a broken feature, even with the wider allowance of the GPU.
class Broken : public OnEachKernelSet {
 protected:
  // As a share of that allowance.
  static double error_with(const std::string& name, const TensorEdit& edit,
                           const Metadata::Entries& keys = {}) {
    const TemporaryFolder folder;
    rewrite_gguf(converted_model_path(name), folder / "model.gguf", edit, keys);
    Engine engine(pipeline_for(folder / "model.gguf"));
    const JsonDocument expected = read_converted_expected(name);
    return worst_error(engine, expected.root(), whole_prompt) /
           expected.root()["bfloat16_error"].get<double>();
  }
};
INSTANTIATE_TEST_SUITE_P(, Broken, testing::Values("cpu"),
                         [](const auto& each) { return each.param; });

// "attn_norm.weight", in whichever layer.
std::string role_of(const Tensor& tensor) {
  return tensor.name.substr(tensor.name.starts_with("blk.") ? tensor.name.find('.', 4) + 1 : 0);
}

TEST_P(Broken, EveryNormBiasAndScaleMatters) {
  for (const std::string name : converted_model_names) {
    FileSource source;
    std::set<std::string> roles;
    for (const Tensor& tensor : read_model_files(source, converted_model_path(name)).tensors) {
      // Only draft heads have these.
      if (role_of(tensor).starts_with("nextn.") || role_of(tensor) == "layer_output_norm.weight") {
        continue;
      }
      if (tensor.rows == 1 || tensor.name.ends_with(".bias")) roles.insert(role_of(tensor));
    }
    EXPECT_GE(roles.size(), 3);
    EXPECT_LT(error_with(name, decode_mxfp4), 1) << name << " as it is";
    for (const std::string& role : roles) {
      const auto neutralize = [&](Tensor& tensor, std::string& bytes) {
        if (role_of(tensor) != role) return decode_mxfp4(tensor, bytes);
        decode_to_f32(tensor, bytes);
        const bool added = role.ends_with(".bias") || role == "ssm_a";
        const std::vector<float> neutral(tensor.rows * tensor.columns, added ? 0 : 1);
        bytes.assign(reinterpret_cast<const char*>(neutral.data()), tensor.bytes());
      };
      EXPECT_GT(error_with(name, neutralize), 1) << name << " without " << role;
    }
  }
}

TEST_P(Broken, EverySettingMatters) {
  const std::string none = "none";
  const std::vector<std::tuple<std::string, std::string, Metadata::Value>> edits = {
      {"mixtral", "llama.expert_used_count", 3},
      {"mixtral", "llama.expert_weights_norm", false},
      {"qwen3moe", "qwen3moe.expert_weights_norm", false},
      {"qwen3moe", "qwen3moe.rope.scaling.yarn_truncate", false},
      {"qwen3moe", "qwen3moe.rope.scaling.yarn_attn_factor", 1.0},
      {"granitemoe", "granitemoe.embedding_scale", 1.0},
      {"granitemoe", "granitemoe.attention.scale", 0.0},
      {"granitemoe", "granitemoe.residual_scale", 1.0},
      {"granitemoe", "granitemoe.logit_scale", 1.0},
      {"gpt-oss", "gpt-oss.attention.sliding_window", 25},
      {"gpt-oss", "gpt-oss.attention.sliding_window_pattern", 0},
      {"gpt-oss", "gpt-oss.rope.scaling.yarn_beta_slow", 1.53},  // where rounding would put it
      {"gpt-oss", "gpt-oss.expert_gating_func", 2},
      {"qwen35", "qwen35.rope.dimension_count", 16},
      {"qwen35moe", "qwen35moe.expert_weights_norm", false},
      {"gemma3", "gemma3.attention.sliding_window", 71},
      {"gemma3", "gemma3.rope.freq_base_swa", 10000.0},
      {"gemma3", "gemma3.rope.scaling.type", none},
      {"gemma4", "gemma4.attention.sliding_window", 23},
      {"gemma4", "gemma4.attention.shared_kv_layers", 3},
      {"gemma4", "gemma4.final_logit_softcapping", 0.0},
      {"gemma4moe", "gemma4.rope.freq_base_swa", 1000.0},
      {"gemma4moe", "gemma4.expert_weights_norm", false},
      {"glm4moe", "glm4moe.expert_gating_func", 1},
      {"glm4moe", "glm4moe.expert_weights_norm", false},
      {"glm4moe", "glm4moe.expert_weights_scale", 1.0},
      {"glm4moe", "glm4moe.rope.scaling.yarn_attn_factor", 0.0},
      {"glm4moe", "glm4moe.rope.dimension_count", 16},
      {"qwen4exp", "qwen4exp.attention.indexer.top_k", 20},
      {"qwen4exp", "qwen4exp.attention.compress_ratios", 2},
      {"qwen4exp", "qwen4exp.ple.eos_token_id", 327},
      {"qwen4exp", "qwen4exp.ple.layer_multipliers", Metadata::Integers{3, 5, 7}},
      {"glm5-next", "glm5-next.attention.indexer.top_k", 160},
      {"glm5-next", "glm5-next.kda.gate_lower_bound", 0.0},
      {"glm5-next", "glm5-next.hyper_connection.sinkhorn_iterations", 1},
      {"glm5-next", "glm5-next.swiglu_clamp_exp", 0.0},
      {"glm5-next", "glm5-next.swiglu_clamp_shexp", 0.0},
      {"deepseek2", "deepseek2.expert_group_count", 1},
      {"deepseek2", "deepseek2.rope.scaling.yarn_log_multiplier", 0.0},
      {"glm-dsa", "glm-dsa.attention.indexer.top_k", 13},
      {"glm-dsa", "glm-dsa.attention.indexer.types", Metadata::Integers{1, 0, 0, 0}},
      {"deepseek4", "deepseek4.attention.indexer.top_k", 7},
      {"deepseek4", "deepseek4.attention.sliding_window", 17},
      {"deepseek4", "deepseek4.attention.compress_rope_freq_base", 100.0},
      {"deepseek4", "deepseek4.rope.scaling.factor", 1.0},
      {"deepseek4", "deepseek4.expert_gating_func", 2},
      {"deepseek41", "deepseek41.attention.indexer.candidate_top_k_blocks", 20},
      {"deepseek41", "deepseek41.engram.pad_token_id", 5},
      {"minimax-m2", "minimax-m2.expert_weights_norm", false},
      {"minimax-m3", "minimax-m3.attention.indexer.top_k", 4},
      {"minimax-m3", "minimax-m3.attention.indexer.local_blocks", 0},
      {"mimo2", "mimo2.attention.value_scale", 1.0},
      {"mimo2", "mimo2.rope.freq_base_swa", 1000.0},
      {"mistral3", "mistral3.attention.temperature_scale", 0.0},
      {"mistral3", "mistral3.rope.scaling.yarn_log_multiplier", 0.0}};
  for (const auto& [name, key, value] : edits) {
    EXPECT_GT(error_with(name, decode_mxfp4, {{key, value}}), 1) << name << " with another " << key;
  }
}

}  // namespace
}  // namespace spillway::test
