// The second-level scales of NVFP4 files. The converter's files are rewritten with every matrix
// divided by a scale that is stored beside it, so transformers' logits still hold.
#include <fstream>
#include <regex>

#include "loaded_model.hpp"
#include "model/gguf_format.hpp"
#include "rewritten_gguf.hpp"
#include "support/converted_model.hpp"
#include "support/file_source.hpp"
#include "support/refusals.hpp"

namespace spillway::test {
namespace {

class ScaledModel {
 public:
  // Scales the matrices whose names `pattern` matches.
  ScaledModel(const std::string& name, const std::string& pattern) {
    FileSource source;
    const ModelFiles files = read_model_files(source, converted_model_path(name));
    const auto architecture = files.metadata.get<std::string>("general.architecture");
    const auto experts = files.metadata.find<int64_t>(architecture + ".expert_count").value_or(0);
    const std::regex scaled("(" + pattern + ")\\.weight");
    for (Tensor tensor : files.tensors) {
      std::string bytes(tensor.bytes(), '\0');
      source.read(tensor.shard, tensor.offset, std::as_writable_bytes(std::span(bytes)));
      if (std::smatch match; std::regex_match(tensor.name, match, scaled)) {
        decode_to_f32(tensor, bytes);
        divide(match[1], tensor.name.ends_with("_exps.weight") ? experts : 1, bytes);
      }
      tensors_.push_back(tensor);
      contents_.push_back(bytes);
    }
    std::ofstream file(path, std::ios::binary);
    file << write_gguf_header(files.metadata, tensors_);
    for (size_t i = 0; i < tensors_.size(); ++i) {
      file.seekp(static_cast<std::streamoff>(tensors_[i].offset)) << contents_[i];
    }
  }

  TemporaryFolder folder;
  std::filesystem::path path = folder / "model.gguf";

 private:
  // The scales are as small as published ones, and neighbours differ.
  void divide(const std::string& stem, size_t count, std::string& bytes) {
    std::vector<float> scales(count);
    for (float& scale : scales) scale = 1e-4F * static_cast<float>(1 + turn_++ % 7);
    const std::span weights(reinterpret_cast<float*>(bytes.data()), bytes.size() / sizeof(float));
    for (size_t i = 0; i < weights.size(); ++i) weights[i] /= scales[i * count / weights.size()];
    for (const char* kind : {".scale", ".input_scale"}) {
      tensors_.push_back({stem + kind, SPW_TYPE_F32, 1, count, count * sizeof(float)});
      contents_.emplace_back(reinterpret_cast<const char*>(scales.data()), count * sizeof(float));
    }
  }

  std::vector<Tensor> tensors_;
  std::vector<std::string> contents_;
  size_t turn_ = 0;
};

class Scaled : public OnEachKernelSet {};
ON_EACH_KERNEL_SET(Scaled);

TEST_P(Scaled, MatricesAndExpertsWithScalesMatchOnTheDeviceAndOnTheHost) {
  const std::string dense =
      "output|.*(attn_(q|k|v|qkv|gate|output)|ssm_(alpha|beta|out))|"
      ".*ffn_(gate|up|down)(_shexp)?";
  const std::string all = dense + "|.*ffn_(gate|up|down)_exps";
  // gpt-oss has biases, which no scale may touch. Gemma 4 has tensors called scales of its own.
  const std::pair<const char*, std::string> models[] = {
      {"gpt-oss", all}, {"glm4moe", all}, {"qwen35", all}, {"gemma4moe", dense}};
  const std::vector<Override> shared = {{"tiers.device.experts", "40KiB"},
                                        {"kernels.host.plugin", "kernels-cpu"},
                                        {"kernels.host.share", "0.7"}};
  for (const auto& [name, pattern] : models) {
    const ScaledModel model(name, pattern);
    const JsonDocument expected(name,
                                read_file(converted_model_path(name).replace_extension(".json")));
    for (const std::vector<Override>& placement : {{}, shared}) {
      Engine engine(pipeline_for(model.path, placement));
      EXPECT_LE(worst_error(engine, expected.root(), 120), allowed_error(expected.root()))
          << name << " with " << placement.size() << " settings";
    }
  }
}

TEST_P(Scaled, AScaleThatWouldBeIgnoredIsRefusedByName) {
  for (const std::string stem : {"token_embd", "blk.0.ffn_gate_up_exps"}) {
    const ScaledModel model("qwen35moe", stem);
    EXPECT_THAT(refusal_of([&] { const Engine engine(pipeline_for(model.path)); }),
                has_all({stem + ".", "scale"}));
  }
}

}  // namespace
}  // namespace spillway::test
