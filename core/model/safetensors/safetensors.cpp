#include "model/safetensors.hpp"

#include <filesystem>

#include "model/safetensors/parts.hpp"

namespace spillway {

namespace {

namespace fs = std::filesystem;

std::string model_name_of(const std::string& folder) {
  std::error_code unknown;
  const fs::path path = (fs::absolute(folder, unknown) / "").lexically_normal().parent_path();
  // The Hugging Face cache has models--OWNER--NAME/snapshots/COMMIT.
  const std::string repository = path.parent_path().parent_path().filename();
  if (!repository.starts_with("models--")) return path.filename();
  return repository.substr(repository.rfind("--") + 2);
}

}  // namespace

std::optional<std::string> safetensors_folder_of(const std::string& path) {
  std::error_code absent;
  if (path.ends_with('/') || fs::is_directory(path, absent)) return path;
  const fs::path file = path;
  const std::string name = file.filename();
  const bool shard = name.starts_with("model-") && name.ends_with(".safetensors");
  if (!shard && name != folder_file::weights && name != folder_file::index) return std::nullopt;
  return file.has_parent_path() ? file.parent_path().string() : ".";
}

ModelFiles read_safetensors_folder(ByteSource& source, const std::string& path) {
  const ModelFolder folder(source, path);
  const JsonDocument config = folder.json(
      folder_file::config, "Name a .gguf file, or a folder as transformers saves a model.");
  ModelFiles files{.metadata = Metadata(path), .rows_as_trained = true};
  files.metadata.set("general.name", model_name_of(path));
  translate_config(config.root(), files.metadata);
  translate_weights(folder, config.root(), files);
  const JsonDocument generation = folder.optional_json(folder_file::generation_config);
  translate_generation(generation.root(), files.metadata);
  translate_tokenizer(folder, config.root(), generation.root(), files.metadata);
  return files;
}

}  // namespace spillway
