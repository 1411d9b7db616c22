#include "engine/model_location.hpp"

#include "hub/hub.hpp"

namespace spillway {

namespace {

std::string name_or_default(const std::string& name) {
  // Small enough to answer within a minute of a first run, on any machine.
  return name.empty() ? "hf:HuggingFaceTB/SmolLM2-135M-Instruct" : name;
}

}  // namespace

std::string locate_model(const std::string& name, const Progress& progress) {
  std::string full_name = name_or_default(name);
  if (!full_name.starts_with(hub_prefix)) return full_name;
  return fetch_model(full_name, HubSettings::from_environment(), progress);
}

LocatedFiles open_model_files(const std::string& name, const RuntimeOptions& options,
                              Storage& storage) {
  const auto open = [&](const std::string& path) {
    return LocatedFiles{path, read_model_files(storage, path)};
  };
  const std::string full_name = name_or_default(name);
  if (!options.headers_only || !full_name.starts_with(hub_prefix)) {
    return open(locate_model(name, options.progress));
  }
  auto found = glance_at_model(full_name, HubSettings::from_environment(), options.progress);
  if (const auto* cached = std::get_if<std::filesystem::path>(&found)) return open(*cached);
  return {full_name, std::get<ModelFiles>(std::move(found)), true};
}

}  // namespace spillway
