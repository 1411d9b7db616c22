#include "model/describe.hpp"

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "model/architectures/architectures.hpp"
#include "model/file_checks.hpp"

namespace spillway {

namespace {

struct Architecture {
  std::string_view name;  // general.architecture
  void (*describe)(ModelBuilder&);
};

constexpr std::array architectures = {
    Architecture{"llama", describe_llama},
    Architecture{"qwen2", describe_qwen2},
    Architecture{"qwen3", describe_qwen3},
    Architecture{"qwen3moe", describe_qwen3moe},
    Architecture{"qwen35", describe_qwen35},
    Architecture{"qwen35moe", describe_qwen35moe},
    Architecture{"gpt-oss", describe_gpt_oss},
    Architecture{"gemma3", describe_gemma3},
    Architecture{"gemma4", describe_gemma4},
    Architecture{"glm4moe", describe_glm4moe},
    Architecture{"granitemoe", describe_granitemoe},
    Architecture{"qwen4exp", describe_qwen4exp},
    Architecture{"glm5-next", describe_glm5_next},
    Architecture{"glm5next", describe_glm5_next},  // as early files name it
    Architecture{"deepseek2", describe_deepseek2},
    Architecture{"deepseek32", describe_deepseek32},
    Architecture{"glm-dsa", describe_glm_dsa},
    Architecture{"deepseek4", describe_deepseek4},
    Architecture{"deepseek41", describe_deepseek41},
    Architecture{"minimax-m2", describe_minimax_m2},
    Architecture{"minimax-m3", describe_minimax_m3},
    Architecture{"mimo2", describe_mimo2},
    Architecture{"mistral3", describe_mistral3},
};

ModelBuilder lay_out_steps(const ModelFiles& files, ModelPart part) {
  const std::string& path = files.metadata.origin();
  if (files.tensors.empty()) {
    refuse("{} has no weights, so it can only tokenize. Use the model's full file.", path);
  }
  const std::string kind = files.metadata.find<std::string>("general.type").value_or("model");
  if (kind == "adapter" || kind == "mmproj" || kind == "imatrix") {
    refuse("{} is an add-on to a model (general.type is {}). Use the model's own file.", path,
           kind);
  }
  if (part == ModelPart::main && is_only_a_draft_head(files)) {
    refuse("{} is only a draft head. Run its model, and give this file as --draft-model.", path);
  }
  const auto name = files.metadata.get<std::string>("general.architecture");
  std::string supported;
  for (const Architecture& architecture : architectures) {
    if (architecture.name == name) {
      ModelBuilder builder(files, part == ModelPart::draft_head);
      architecture.describe(builder);
      builder.add_output();
      return builder;
    }
    supported += fmt::format("{}{}", supported.empty() ? "" : ", ", architecture.name);
  }
  refuse("{} has the architecture {}, which is not supported. Supported: {}.", path,
         printable(name), supported);
}

}  // namespace

bool has_draft_head(const ModelFiles& files) {
  return std::ranges::any_of(files.tensors, [](const Tensor& tensor) {
    return tensor.name.ends_with(".nextn.eh_proj.weight");
  });
}

bool is_only_a_draft_head(const ModelFiles& files) {
  const auto in_first_layer = [](const Tensor& tensor) {
    return tensor.name.starts_with(in_layer(0, ""));
  };
  return has_draft_head(files) && std::ranges::none_of(files.tensors, in_first_layer);
}

Model describe_model(const ModelFiles& files, ByteSource& source, ModelPart part) {
  return lay_out_steps(files, part).finish(source);
}

Model outline_model(const ModelFiles& files, ModelPart part) {
  return lay_out_steps(files, part).outline();
}

}  // namespace spillway
