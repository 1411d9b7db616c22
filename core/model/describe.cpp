#include "model/describe.hpp"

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
};

ModelBuilder lay_out_steps(const ModelFiles& files) {
  const std::string& path = files.metadata.origin();
  if (files.tensors.empty()) {
    refuse("{} has no weights, so it can only tokenize. Use the model's full file.", path);
  }
  const std::string kind = files.metadata.find<std::string>("general.type").value_or("model");
  if (kind == "adapter" || kind == "mmproj" || kind == "imatrix") {
    refuse("{} is an add-on to a model (general.type is {}). Use the model's own file.", path,
           kind);
  }
  const auto name = files.metadata.get<std::string>("general.architecture");
  std::string supported;
  for (const Architecture& architecture : architectures) {
    if (architecture.name == name) {
      ModelBuilder builder(files);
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

Model describe_model(const ModelFiles& files, ByteSource& source) {
  return lay_out_steps(files).finish(source);
}

Model outline_model(const ModelFiles& files) { return lay_out_steps(files).outline(); }

}  // namespace spillway
