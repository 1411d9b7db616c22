#include "helpers.hpp"
#include "model/file_checks.hpp"
#include "support/saved_model.hpp"

namespace spillway::test {
namespace {

namespace fs = std::filesystem;

ModelFiles read_files(const fs::path& path) {
  FileSource source;
  return read_model_files(source, path);
}
Metadata keys_of(const SavedModel& model) { return read_files(model.path()).metadata; }
Model describe_path(const fs::path& path) {
  FileSource source;
  return describe_model(read_model_files(source, path), source);
}
std::vector<float> first_frequencies(const fs::path& path) {
  const Model model = describe_path(path);
  return model.vectors.at(std::get<Attention>(model.blocks.at(0).steps.at(1)).frequencies);
}

TEST(Safetensors, AFolderHasTheKeysAndTensorsThatLlamaCppsConverterMakesOfIt) {
  for (const std::string name : saved_model_names) {
    SCOPED_TRACE(name);
    const ModelFiles folder = read_files(saved_model_path(name));
    ModelFiles converted = read_files(saved_model_path(name) / "model.gguf");
    size_t shared = 0;
    for (const auto& [key, value] : converted.metadata.entries()) {
      if (key == "general.name" || key.ends_with(".scores") || !folder.metadata.contains(key)) {
        continue;
      }
      ++shared;
      if (const auto* real = std::get_if<double>(&value)) {
        EXPECT_FLOAT_EQ(folder.metadata.get<double>(key), *real) << key;
      } else if (key != "tokenizer.ggml.token_type" && key != "tokenizer.ggml.pre") {
        EXPECT_TRUE(folder.metadata.entries().at(key) == value) << key;
      }
    }
    EXPECT_GE(shared, 14);
    EXPECT_EQ(folder.tensors.size(), converted.tensors.size() - (name == "llama3" ? 1 : 0));
    for (const Tensor& tensor : folder.tensors) {
      EXPECT_EQ(tensor.rows, tensor_named(converted, tensor.name).rows) << tensor.name;
      EXPECT_EQ(tensor.columns, tensor_named(converted, tensor.name).columns) << tensor.name;
    }
    EXPECT_THAT(first_frequencies(saved_model_path(name)),
                testing::Pointwise(testing::FloatNear(1e-7F),
                                   first_frequencies(saved_model_path(name) / "model.gguf")));
  }
}

TEST(Safetensors, AFolderLoadsThroughASourceWithoutAFileSystem) {
  struct Drive : FileSource {
    File open(const std::string& path) override {
      return FileSource::open(saved_model_path("mistral") / fs::path(path).filename());
    }
  } drive;
  const ModelFiles files = read_model_files(drive, "/no/such/Mistral-7B/");
  EXPECT_EQ(files.shards.size(), 2);
  EXPECT_EQ(describe_model(files, drive).name, "Mistral-7B");
  EXPECT_LT(drive.bytes_read, 20'000);
}

TEST(Safetensors, NamingItsWeightsNamesTheFolder) {
  EXPECT_EQ(describe_path(saved_model_path("qwen2") / "model.safetensors").name, "qwen2");
  EXPECT_EQ(describe_path(saved_model_path("mistral") / "model-00002-of-00002.safetensors").name,
            "mistral");
}

TEST(Safetensors, TheRotaryKeysOfTransformers4MeanTheSame) {
  const SavedModel llama("llama3");
  llama.replace("config.json", "\"rope_theta\"", "\"moved\"");
  llama.replace("config.json", "\"rope_parameters\"", R"("rope_theta": 500, "rope_scaling")");
  llama.replace("config.json", "\"rope_type\"", "\"type\"");
  EXPECT_EQ(first_frequencies(llama.path()), first_frequencies(saved_model_path("llama3")));
}

TEST(Safetensors, AWindowIsInTheLayersThatTheConfigGivesIt) {
  const auto windows = [](const fs::path& path) {
    const Model model = describe_path(path);
    return std::vector{std::get<Attention>(model.blocks.at(0).steps.at(1)).window,
                       std::get<Attention>(model.blocks.at(2).steps.at(1)).window};
  };
  using testing::ElementsAre;
  EXPECT_THAT(windows(saved_model_path("mistral")), ElementsAre(128, 128));
  const SavedModel qwen("qwen2");
  qwen.replace("config.json", "\"sliding_window\": null", "\"sliding_window\": 64");
  qwen.replace("config.json", "\"full_attention\",", "\"sliding_attention\",");
  EXPECT_THAT(windows(qwen.path()), ElementsAre(0, 0));
  qwen.replace("config.json", "\"use_sliding_window\": false", "\"use_sliding_window\": true");
  EXPECT_THAT(windows(qwen.path()), ElementsAre(64, 0));
  qwen.replace("config.json", "layer_types", "unread");
  qwen.replace("config.json", "\"max_window_layers\": 28", "\"max_window_layers\": 1");
  EXPECT_THAT(windows(qwen.path()), ElementsAre(0, 64));
}

TEST(Safetensors, ATiedMatrixMayBeSavedUnderEitherName) {
  const SavedModel llama("llama3");
  llama.replace("model.safetensors", "\"model.embed_tokens.weight\"",
                "\"lm_head.weight\"           ");
  const Model model = describe_path(llama.path());
  EXPECT_EQ(model.output.projections.at(0).weights, model.embedding);
}

TEST(Safetensors, EveryEndTokenOfBothConfigsEndsATurn) {
  const SavedModel llama("llama3");
  write_file(llama.path() / "generation_config.json", R"({"eos_token_id": [7, 300]})");
  EXPECT_EQ(keys_of(llama).get<Metadata::Integers>("tokenizer.ggml.eos_token_ids"),
            (Metadata::Integers{7, 300, 321}));
}

// With do_sample, what is absent is as in transformers' GenerationConfig: 1, 50 and 1.
TEST(Safetensors, TheGenerationConfigGivesTheSamplingKeysOfGguf) {
  const SavedModel qwen("qwen2");
  const auto sampling = [&] {
    const Metadata keys = keys_of(qwen);
    Metadata::Entries found;
    for (const auto& [key, value] : keys.entries()) {
      if (key.starts_with("general.sampling.")) found[key.substr(key.rfind('.') + 1)] = value;
    }
    return found;
  };
  const std::vector<std::pair<std::string, Metadata::Entries>> cases = {
      {R"({"do_sample": false, "temperature": 0.6})", {{"temp", 0.0}}},
      {R"({"top_p": 0.5, "top_k": -1})", {{"top_p", 0.5}, {"top_k", 0}}},
      {R"({"temperature": 0.6})", {{"temp", 0.6}}},
      {R"({"_from_model_config": true, "eos_token_id": 2})", {}},
      {R"({"do_sample": null})", {}},
      {R"({"do_sample": true})", {{"temp", 1.0}, {"top_k", 50}, {"top_p", 1.0}}},
      {R"({"do_sample": true, "temperature": 0.7, "top_k": 20, "top_p": 0.8, "min_p": 0.1,
           "repetition_penalty": 1.05})",
       {{"temp", 0.7},
        {"top_k", 20},
        {"top_p", 0.8},
        {"min_p", 0.1},
        {"penalty_repeat", 1.05},
        {"penalty_last_n", -1}}}};
  const fs::path file = qwen.path() / "generation_config.json";
  for (const auto& [text, expected] : cases) {
    write_file(file, text);
    EXPECT_TRUE(sampling() == expected) << text;
  }
  write_file(file, R"({"suppress_tokens": [5, 321]})");
  EXPECT_EQ(keys_of(qwen).get<Metadata::Integers>("tokenizer.ggml.suppress_tokens"),
            (Metadata::Integers{5, 321}));
  write_file(file, R"({"do_sample": true, "temperature": "hot"})");
  EXPECT_THAT(refusal_of_file(qwen.path()), has_all({file, "temperature", "a number"}));
  fs::remove(file);
  EXPECT_TRUE(sampling().empty());
}

TEST(Safetensors, ATemplatesOwnFileBeatsTheTokenizersConfig) {
  const SavedModel qwen("qwen3");
  write_file(qwen.path() / "tokenizer_config.json", R"({"chat_template": [
      {"name": "default", "template": "inner"}, {"name": "tool_use", "template": "tools"}]})");
  write_file(qwen.path() / "chat_template.jinja", "outer");
  EXPECT_EQ(keys_of(qwen).get<std::string>("tokenizer.chat_template"), "outer");
  fs::remove(qwen.path() / "chat_template.jinja");
  EXPECT_EQ(keys_of(qwen).get<std::string>("tokenizer.chat_template"), "inner");
  EXPECT_EQ(keys_of(qwen).get<std::string>("tokenizer.chat_template.tool_use"), "tools");
  fs::create_symlink("gone", qwen.path() / "chat_template.jinja");
  EXPECT_THAT(refusal_of_file(qwen.path()), has_all({"chat_template.jinja"}));
}

TEST(Safetensors, JsonWithAByteOrderMarkAndCrlfReadsTheSame) {
  const SavedModel mistral("mistral");
  const Metadata clean = keys_of(mistral);
  for (const auto& entry : fs::directory_iterator(mistral.path())) {
    if (entry.path().extension() != ".json") continue;
    std::string saved = "\xEF\xBB\xBF";
    for (const char c : read_file(entry)) saved += c == '\n' ? "\r\n" : std::string(1, c);
    write_file(entry, saved);
  }
  EXPECT_TRUE(keys_of(mistral).entries() == clean.entries());
}

TEST(Safetensors, AFileThatIsMissingCutOrAStandInIsNamed) {
  const std::string shard = "model-00002-of-00002.safetensors";
  for (const std::string name :
       {"config.json", "tokenizer.json", "model.safetensors.index.json", shard.c_str()}) {
    const SavedModel mistral("mistral");
    const fs::path file = mistral.path() / name;
    for (uint64_t cut = fs::file_size(file) - 3; cut > 9; cut /= 3) {
      fs::resize_file(file, cut);
      EXPECT_THAT(refusal_of_file(mistral.path()),
                  has_all({name, name == shard ? "cut short" : "not valid JSON"}));
    }
    write_file(file, "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n");
    EXPECT_THAT(refusal_of_file(mistral.path()), has_all({name, "Git LFS pointer"}));
    write_file(file, "<!DOCTYPE html><html>");
    EXPECT_THAT(refusal_of_file(mistral.path()), has_all({name, "web page"}));
    fs::remove(file);
    EXPECT_THAT(refusal_of_file(mistral.path()), has_all({name}));
  }
}

TEST(Safetensors, WhatIsWrongOrUnsupportedIsNamed) {
  struct Edit {
    std::string model, file, from, to, message;
  };
  const std::string config = "config.json";
  const std::string weights = "model.safetensors";
  const std::string index = "model.safetensors.index.json";
  const std::string tokenizer = "tokenizer.json";
  const std::vector<Edit> edits = {
      {"qwen3", config, R"("qwen3")", R"("gemma3")", R"(model_type is "gemma3", which is not)"},
      {"qwen3", config, R"("qwen3")", R"("glm4_moe")", "use a GGUF file"},
      {"qwen3", config, R"("qwen3")", R"("qwen3_moe")", "lacks the tensor blk.0.ffn_gate_inp"},
      {"qwen3", config, R"("default")", R"("yarn","factor":4,"mscale_all_dim":1)",
       "mscale_all_dim"},
      {"qwen3", config, R"("silu")", R"("gelu")", R"(hidden_act is "gelu")"},
      {"qwen3", config, R"("default")", R"("dynamic")",
       R"(rope_parameters.rope_type is "dynamic")"},
      {"qwen3", config, "{", R"({"quantization_config":{"quant_method":"awq"},)", R"("awq")"},
      {"qwen3", config, "{", R"({"partial_rotary_factor":0.5,)", "partial_rotary_factor is 0.5"},
      {"qwen3", config, R"("hidden_size": 32)", R"("hidden_size": "32")", "must be an integer"},
      {"qwen3", config, "num_hidden_layers", "layers", "num_hidden_layers is missing"},
      {"qwen3", config, R"("head_dim": 64)", R"("head_dim": 16)", "blk.0.attn_q_norm.weight"},
      {"qwen3", config, "328", "300", "below config.json's vocab_size of 300"},
      {"llama3", config, R"(embeddings": true)", R"(embeddings": false)", "lacks lm_head.weight"},
      {"llama3", config, "low_freq_factor", "low", "low_freq_factor is missing"},
      {"qwen2", weights, R"("F32")", R"("I32")", R"(model.embed_tokens.weight.dtype is "I32")"},
      {"qwen2", weights, "[328,32]", "[328,31]", "has 40672 bytes, but lies from 0 to 41984"},
      {"qwen2", weights, "[328,32]", "[-28,32]", "shape[] is -28"},
      {"qwen2", weights, "[0,41984]", "[4,41988]", "overlaps"},
      {"qwen2", weights, R"([328,32],"data_offsets":[0,41984])",
       R"([327,32],"data_offsets":[0,41856])", "128 bytes among its tensors"},
      {"qwen2", weights, "1.self_attn.v_proj.bias", "1.self_attn.w_proj.bias", "w_proj.bias"},
      {"qwen2", weights, "1.self_attn.v_proj.bias", "0.self_attn.v_proj.bias", "twice"},
      {"mistral", index, "model-00002", "../model-00002", "in the same folder"},
      {"mistral", index, "lm_head.weight", "lm_head.bias", "lacks lm_head.bias"},
      {"qwen2", tokenizer, R"("BPE")", R"("Unigram")", R"(model.type is "Unigram")"},
      {"qwen2", tokenizer, R"("NFC")", R"("Lowercase")", R"(normalizer.type is "Lowercase")"},
      {"qwen2", tokenizer, "|'ll", "", "splits words in a way that is not supported"},
      {"qwen2", tokenizer, R"("!":0)", R"("!":1)", "an id of its own"},
      {"qwen2", tokenizer, R"("merges":[)", R"("merges":["one",)", "must be two tokens"},
      {"qwen2", tokenizer, R"("dropout":null)", R"("dropout":0.1)", "dropout is 0.1"},
      {"qwen2", tokenizer, "TemplateProcessing", "BertProcessing", "post_processor.type"},
      {"mistral", tokenizer, R"("Metaspace")", R"("Whitespace")", R"("Whitespace")"},
  };
  for (const Edit& edit : edits) {
    const SavedModel model(edit.model);
    model.replace(edit.file, edit.from, edit.to);
    EXPECT_THAT(refusal_of_file(model.path()), has_all({model.path(), edit.message}));
  }
}

TEST(Safetensors, InputPastALimitIsRefused) {
  const SavedModel qwen("qwen2");
  qwen.replace("model.safetensors", std::string("\0\0\0\0{", 5), "\xFF\xFF\xFF\xFF{");
  EXPECT_THAT(refusal_of_file(qwen.path()), has_all({"model.safetensors", "limit is 32"}));

  const fs::path config = qwen.path() / "config.json";
  write_file(config, std::string(most_document_depth + 1, '['));
  EXPECT_THAT(refusal_of_file(qwen.path()), has_all({"config.json", "limit of 64 levels"}));
  std::string zeros = "[";
  for (uint64_t i = 0; i < most_document_values; ++i) zeros += "0,";
  write_file(config, zeros);
  EXPECT_THAT(refusal_of_file(qwen.path()), has_all({"config.json", "limit of 2097152"}));
  fs::resize_file(config, most_document_bytes + 1);
  EXPECT_THAT(refusal_of_file(qwen.path()), has_all({"config.json", "limit is 32"}));
}

}  // namespace
}  // namespace spillway::test
