// What is read from the converter's files. tests/oracle checks what they compute.
#include <cmath>
#include <numbers>

#include "helpers.hpp"
#include "support/converted_model.hpp"

namespace spillway::test {
namespace {

struct ConvertedFiles {
  explicit ConvertedFiles(const std::string& name)
      : files(read_model_files(source, converted_model_path(name))) {}

  void set(const std::string& key, Metadata::Value value) {
    files.metadata.set(files.metadata.get<std::string>("general.architecture") + "." + key,
                       std::move(value));
  }
  Model describe() { return describe_model(files, source); }

  FileSource source;
  ModelFiles files;
};

template <class Kind>
std::vector<Kind> steps_of_kind(const Model& model) {
  std::vector<Kind> found;
  for (const Block& block : model.blocks) {
    for (const Step& step : block.steps) {
      if (const auto* wanted = std::get_if<Kind>(&step)) found.push_back(*wanted);
    }
  }
  return found;
}

std::vector<uint32_t> windows_of(const Model& model) {
  std::vector<uint32_t> windows;
  for (const Attention& each : steps_of_kind<Attention>(model)) windows.push_back(each.window);
  return windows;
}

TEST(Architectures, EachLayerHasAnAttentionBlockAndThenAFeedForwardBlock) {
  for (const std::string name : converted_model_names) {
    const Model model = ConvertedFiles(name).describe();
    ASSERT_EQ(model.blocks.size(), 2 * model.layers) << name;
    for (size_t i = 0; i < model.blocks.size(); ++i) {
      EXPECT_EQ(model.blocks[i].layer, i / 2) << name;
      EXPECT_EQ(model.blocks[i].kind == Block::Kind::attention, i % 2 == 0) << name;
    }
  }
}

TEST(Architectures, LayersThatPredictFurtherTokensAreLeftUnused) {
  for (const auto& [name, layers] : {std::pair{"qwen35", 4}, {"qwen35moe", 4}, {"glm4moe", 3}}) {
    ConvertedFiles converted(name);
    const std::string unused = fmt::format("blk.{}.", layers);
    EXPECT_GT(tensor_named(converted.files, unused + "nextn.eh_proj.weight").rows, 0);
    const Model model = converted.describe();
    EXPECT_EQ(model.layers, layers);
    for (const Tensor& tensor : model.tensors) EXPECT_FALSE(tensor.name.starts_with(unused));
  }
}

TEST(Architectures, APatternOfWindowsIsAPeriodOrAList) {
  using testing::ElementsAre;
  ConvertedFiles gemma("gemma3");
  EXPECT_THAT(windows_of(gemma.describe()), ElementsAre(70, 70, 70, 70, 70, 0, 70));
  gemma.set("attention.sliding_window_pattern", 3);
  EXPECT_THAT(windows_of(gemma.describe()), ElementsAre(70, 70, 0, 70, 70, 0, 70));
  gemma.set("attention.sliding_window_pattern", Metadata::Integers{0, 1, 1, 0, 0, 0, 1});
  EXPECT_THAT(windows_of(gemma.describe()), ElementsAre(0, 70, 70, 0, 0, 0, 70));
}

TEST(Architectures, TheDeepestGemma3ScalesItsScoresByHiddenOverHeads) {
  ConvertedFiles gemma("gemma3");
  gemma.set("attention.head_count", 4);  // so that hidden / heads is 8, and a head 16
  std::vector<Tensor> deep;
  for (Tensor tensor : gemma.files.tensors) {
    if (tensor.name.ends_with("attn_q.weight")) tensor.rows *= 2;
    if (tensor.name.ends_with("attn_output.weight")) tensor.columns *= 2;
    if (!tensor.name.starts_with("blk.")) deep.push_back(tensor);
    for (int layer = 0; layer < 62 && tensor.name.starts_with("blk.0."); ++layer) {
      deep.emplace_back(tensor).name.replace(4, 1, std::to_string(layer));
    }
  }
  gemma.files.tensors = deep;
  gemma.set("block_count", 62);
  EXPECT_FLOAT_EQ(steps_of_kind<Attention>(gemma.describe()).at(0).scale, 1 / std::sqrt(8.0F));
  gemma.set("nextn_predict_layers", 1);
  EXPECT_FLOAT_EQ(steps_of_kind<Attention>(gemma.describe()).at(0).scale, 0.25F);
}

TEST(Architectures, ALayerThatBorrowsKeysMayStillCarryItsOwnMatrices) {
  ConvertedFiles gemma("gemma4");
  const size_t matrices = gemma.describe().tensors.size();
  for (const std::string name : {"attn_k.weight", "attn_v.weight", "attn_k_norm.weight"}) {
    Tensor spare = tensor_named(gemma.files, "blk.1." + name);
    spare.name = "blk.3." + name;
    gemma.files.tensors.push_back(spare);
  }
  const Model model = gemma.describe();
  EXPECT_EQ(model.tensors.size(), matrices);
  EXPECT_EQ(steps_of_kind<Attention>(model).at(3).borrows_from, 1);
  EXPECT_EQ(steps_of_kind<Attention>(model).at(4).borrows_from, 2);
}

TEST(Architectures, GlmAirHasNoHeadNormsButOneMissingIsNamed) {
  ConvertedFiles glm("glm4moe");
  const auto drop = [&](const std::string& end) {
    std::erase_if(glm.files.tensors, [&](const Tensor& each) { return each.name.ends_with(end); });
  };
  drop("1.attn_k_norm.weight");
  EXPECT_THAT(refusal_of([&] { glm.describe(); }), has_all({"lacks the tensor blk.1.attn_k_norm"}));
  drop("attn_k_norm.weight");
  drop("attn_q_norm.weight");
  EXPECT_FALSE(steps_of_kind<Attention>(glm.describe()).at(0).query_norm);
}

TEST(Architectures, AYarnAttnFactorBelow1LeavesThePapersGain) {
  ConvertedFiles qwen("qwen3moe");
  qwen.set("rope.scaling.yarn_attn_factor", 0.878);
  EXPECT_FLOAT_EQ(steps_of_kind<Attention>(qwen.describe()).at(0).rotary_gain,
                  1 + 0.3F * std::numbers::ln2_v<float>);
}

TEST(Architectures, ALayerThatSharesAnIndexerIsSkippedWithIt) {
  const Model model = ConvertedFiles("glm-dsa").describe();
  std::vector<bool> skipped(8);
  skipped[4] = true;
  model.skip_borrowers(skipped);
  EXPECT_THAT(skipped, testing::ElementsAre(0, 0, 0, 0, 1, 0, 1, 0));
}

TEST(Architectures, LayersThatShareEntriesAreSkippedWithTheirSource) {
  const Model model = ConvertedFiles("deepseek41").describe();
  std::vector<bool> skipped(14);
  skipped[8] = true;
  model.skip_borrowers(skipped);
  EXPECT_THAT(skipped, testing::ElementsAre(0, 0, 0, 0, 0, 0, 0, 0, 1, 0, 1, 0, 1, 0));
}

TEST(Architectures, EarlyGlm5FilesGoByAnotherName) {
  ConvertedFiles glm("glm5-next");
  const Metadata::Entries entries = glm.files.metadata.entries();
  for (const auto& [key, value] : entries) {
    if (key.starts_with("glm5-next.")) glm.files.metadata.set("glm5next" + key.substr(9), value);
  }
  glm.files.metadata.set("general.architecture", std::string("glm5next"));
  EXPECT_EQ(steps_of_kind<Indexer>(glm.describe()).size(), 2);
}

TEST(Architectures, DeepSeekV3GetsItsGroupsWhereTheFileLacksThem) {
  ConvertedFiles deepseek("deepseek2");
  Metadata without_groups;
  for (const auto& [key, value] : deepseek.files.metadata.entries()) {
    if (key.find("expert_group") == std::string::npos) without_groups.set(key, value);
  }
  deepseek.files.metadata = without_groups;
  EXPECT_EQ(steps_of_kind<Experts>(deepseek.describe()).at(0).groups, 0);
  deepseek.set("expert_count", 256);
  for (Tensor& tensor : deepseek.files.tensors) {
    const auto is = [&](const char* part) { return tensor.name.find(part) != std::string::npos; };
    if (is("_exps") || is("gate_inp")) tensor.rows = tensor.rows / 12 * 256;
    if (is("exp_probs_b")) tensor.columns = 256;
    if (is("token_embd") || tensor.name == "output.weight") tensor.rows = 129280;
  }
  const Experts experts = steps_of_kind<Experts>(outline_model(deepseek.files)).at(0);
  EXPECT_EQ(std::pair(experts.groups, experts.groups_used), std::pair(8U, 4U));
}

TEST(Architectures, AFileWithOnlyTheUnsplitLatentMatrixIsRefusedWithTheRemedy) {
  ConvertedFiles deepseek("deepseek2");
  tensor_named(deepseek.files, "blk.0.attn_k_b.weight").name = "blk.0.attn_kv_b.weight";
  EXPECT_THAT(refusal_of([&] { deepseek.describe(); }), has_all({"attn_kv_b", "a newer file"}));
}

TEST(Architectures, EarlyDeepSeek4FilesStateAHeadThatTheyLack) {
  ConvertedFiles deepseek("deepseek4");
  deepseek.set("nextn_predict_layers", 1);
  EXPECT_EQ(deepseek.describe().layers, 4);
}

TEST(Architectures, AFileWithOnlyADraftHeadIsRefusedWithTheRemedy) {
  EXPECT_THAT(refusal_of([] { ConvertedFiles("mtp-deepseek4").describe(); }),
              has_all({"only a draft head", "--draft-model"}));
}

TEST(Architectures, ImpossibleKeysAreRefusedByNameBeforeAnythingIsRead) {
  using List = Metadata::Integers;
  const std::vector<std::tuple<std::string, std::string, Metadata::Value, std::string>> cases = {
      {"mixtral", "expert_count", 2000, "expert_count is 2000, but must be from 0 to 1024"},
      {"mixtral", "expert_count", 8, "ffn_gate_inp.weight has the shape 4 x 32"},
      {"mixtral", "expert_count", 0, "lacks the tensor blk.0.ffn_gate.weight"},
      {"mixtral", "expert_used_count", 5, "expert_used_count is 5, but must be from 1 to 4"},
      {"qwen3moe", "expert_used_count", 0, "expert_used_count is 0"},
      {"qwen3moe", "expert_feed_forward_length", 8, "ffn_gate_exps.weight has the shape 128 x 32"},
      {"qwen3moe", "rope.scaling.factor", 0.5, "factor is 0.5, but must be at least 1"},
      {"qwen3moe", "rope.freq_base", 1.0, "freq_base is 1, but must be above 1"},
      {"qwen3moe", "rope.scaling.yarn_beta_slow", 64.0, "at least yarn_beta_slow"},
      {"qwen3moe", "rope.scaling.yarn_log_multiplier", 0.1, "a variant of YaRN"},
      {"mixtral", "residual_scale", 0.5, "a scaled residual"},
      {"granitemoe", "residual_scale", 1e-30, "must be from 0.0001 to 10000"},
      {"granitemoe", "logit_scale", -6.0, "logit_scale is -6"},
      {"granitemoe", "rope.scaling.finetuned", false, "attention without positions"},
      {"gpt-oss", "attention.sliding_window", -1, "sliding_window is -1"},
      {"gpt-oss", "attention.sliding_window", 0, "sliding_window is 0"},
      {"gemma4", "attention.sliding_window", 0, "sliding_window is 0"},
      {"gpt-oss", "rope.freq_base_swa", std::nan(""), "freq_base_swa is nan"},
      {"qwen35", "nextn_predict_layers", 5, "nextn_predict_layers is 5, but must be from 0 to 4"},
      {"qwen35", "nextn_predict_layers", 0, "lacks the tensor blk.4.ssm_conv1d"},
      {"qwen35", "full_attention_interval", 0, "full_attention_interval is 0"},
      {"qwen35", "attention.recurrent_layers", List{0, 1, 1, 0, 0}, "lacks the tensor blk.0.attn"},
      {"qwen35", "ssm.conv_kernel", 1, "conv_kernel is 1, but must be from 2 to 8"},
      {"qwen35", "ssm.group_count", 3, "a divisor of the 4 heads"},
      {"qwen35", "ssm.inner_size", 66, "a multiple of the 4 heads"},
      {"qwen35moe", "ssm.state_size", int64_t{1} << 32, "state_size is 4294967296"},
      {"gemma3", "final_logit_softcapping", -30.0, "softcapping is -30"},
      {"gemma3", "attention.head_count_kv", List{1, 1, 0, 1, 1, 1, 1}, "head_count_kv is 0"},
      {"gemma4", "attention.sliding_window_pattern", List{1, 0}, "must be a list of 5"},
      {"gemma4", "attention.shared_kv_layers", 4, "each kind of layer has keys of its own"},
      {"gemma4", "attention.shared_kv_layers", 5, "must be from 0 to 4"},
      {"gemma4", "attention.head_count_kv", List{1, 1, 1, 2, 1}, "layer 3 has 2 key heads"},
      {"gemma4", "attention.value_length_swa", 32, "values of another size"},
      {"gemma4", "rope.dimension_count_swa", 32, "dimension_count_swa is 32"},
      {"gemma4", "embedding_length_per_layer_input", 0, "change the answer"},
      {"glm4moe", "expert_group_count", 4, "expert_group_count is 4, but must be a divisor"},
      {"qwen4exp", "hyper_connection.count", 9, "count is 9, but must be from 1 to 8"},
      {"qwen4exp", "attention.compress_ratios", List{0, 0, 0, 0, 0}, "compress_ratios is 0"},
      {"qwen4exp", "attention.indexer.top_k", 18, "a multiple of the 4 tokens"},
      {"qwen4exp", "ple.head_offsets", List{0, 1}, "must be a list of 4"},
      {"qwen4exp", "ple.head_offsets", List{0, 0, 0, 500}, "within the table's"},
      {"qwen4exp", "ple.head_vocab_sizes", List{0, 1, 1, 1}, "within the table's"},
      {"qwen4exp", "ple.layers", List{0, 2}, "several n-gram tables"},
      {"qwen4exp", "ple.layers", List{}, "change the answer"},
      {"glm5-next", "attention.indexer.kpool_select_tail", false, "leaves out the newest tokens"},
      {"glm5-next", "attention.indexer.kpool", 65, "kpool is 65, but must be from 1 to 64"},
      {"glm5-next", "kda.gate_lower_bound", 5.0, "must be from -1000 to 0"},
      {"glm5-next", "swiglu_clamp_exp", -1.0, "must be 0 or more"},
      {"deepseek2", "expert_group_used_count", 5, "used_count is 5, but must be from 1 to 4"},
      {"deepseek2", "expert_used_count", 7, "enough groups for 7 experts"},
      {"deepseek2", "rope.dimension_count", 48, "dimension_count is 48"},
      {"deepseek2", "attention.temperature_scale", 0.1, "queries that grow with their position"},
      {"glm-dsa", "attention.indexer.types", List{0, 0, 1, 0}, "must be true for layer 0"},
      {"glm-dsa", "attention.indexer.types", List{1, 1, 1, 0}, "lacks the tensor blk.1.indexer"},
      {"deepseek4", "attention.compress_ratios", List{0, 4, 96, 4}, "a power of two up to 128"},
      {"deepseek4", "attention.output_group_count", 3, "a divisor of the heads' width"},
      {"deepseek4", "hash_layer_count", 3, "lacks the tensor blk.2.ffn_gate_tid2eid"},
      {"deepseek41", "attention.kv_source_layers", List{1, 2}, "without a source for layer 4"},
      {"deepseek41", "attention.indexer.source_layers", List{1, 4, 5},
       "without a source for layer 2"},
      {"deepseek41", "attention.indexer.candidate_top_k_blocks", 1, "to hold top_k entries"},
      {"deepseek41", "engram.token_map", List{1, 2}, "must be a list of 328"},
      {"minimax-m3", "attention.indexer.head_count", 4, "the number of key heads, 2"},
      {"minimax-m3", "attention.indexer.local_blocks", 4, "local_blocks is 4"},
      {"mimo2", "attention.value_length", 128, "value_length is 128, but must be from 1 to 96"},
      {"mistral3", "attention.temperature_scale", -1.0, "a positive number"},
      {"glm4moe", "expert_gating_func", 3, "expert_gating_func is 3"},
      {"glm4moe", "expert_weights_scale", HUGE_VAL, "expert_weights_scale is inf"},
      {"glm4moe", "leading_dense_block_count", 2, "lacks the tensor blk.1.ffn_gate.weight"},
  };
  for (const auto& [name, key, value, message] : cases) {
    ConvertedFiles converted(name);
    converted.set(key, value);
    converted.source.reads = 0;
    EXPECT_THAT(refusal_of([&] { converted.describe(); }), has_all({name + ".gguf", message}));
    EXPECT_EQ(converted.source.reads, 0) << key;
  }
}

TEST(Architectures, AnExpertsOwnTensorThatIsMissingOrUnlikeTheOthersIsRefused) {
  const std::string name = "blk.1.ffn_up.2.weight";
  const auto refusal_with = [&](const auto& edit) {
    FileSource source;
    ModelFiles files =
        read_model_files(source, converted_model_path("mixtral").replace_extension());
    edit(tensor_named(files, name));
    return refusal_of([&] { describe_model(files, source); });
  };
  EXPECT_THAT(refusal_with([](Tensor& tensor) { tensor.name = "blk.1.ffn_up.4.weight"; }),
              has_all({"lacks the tensor", name}));
  EXPECT_THAT(refusal_with([](Tensor& tensor) { tensor.type = SPW_TYPE_F16; }),
              has_all({name, "another type"}));
  EXPECT_THAT(refusal_with([](Tensor& tensor) { tensor.rows /= 2; }), has_all({name, "shape"}));
}

TEST(Architectures, ARotaryBaseWhoseAnglesWouldOverflowIsRefused) {
  ConvertedFiles gemma("gemma3");
  gemma.set("rope.freq_base_swa", 1e-37);
  EXPECT_THAT(refusal_of([&] { gemma.describe(); }), has_all({"rotary frequency"}));
}

}  // namespace
}  // namespace spillway::test
