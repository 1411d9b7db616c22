// The models that Ollama holds, which are only read. Its store is laid out as:
//     manifests/HOST/NAMESPACE/MODEL/TAG  JSON that lists a model's layers
//     blobs/sha256-HASH                   a layer, such as the GGUF file
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace spillway {

inline constexpr std::string_view ollama_prefix = "ollama:";

struct OllamaManifest {
  std::string blob;  // the name of the GGUF file
  uint64_t bytes = 0;
  bool has_settings = false;  // a system prompt, messages or parameters

  // Refuses a model that is not one GGUF file alone. `origin` is what errors name.
  static OllamaManifest parse(const std::string& origin, std::string_view text);
};

struct OllamaModel {
  std::string name;  // as `ollama list` has it, after the prefix
  std::filesystem::path path;
  OllamaManifest manifest;
  std::string refusal;  // why it cannot run, or empty
};

// OLLAMA_MODELS, or else the user's folder and then the system service's, below `root`.
std::vector<std::filesystem::path> ollama_stores(const std::filesystem::path& root = "/");

// Of two with one name, the first store's.
std::vector<OllamaModel> ollama_models(const std::vector<std::filesystem::path>& stores);

// For ollama:[[HOST/]NAMESPACE/]MODEL[:TAG], in any case. Refuses one that is absent or cannot run.
OllamaModel find_ollama_model(std::string_view name,
                              const std::vector<std::filesystem::path>& stores);

}  // namespace spillway
