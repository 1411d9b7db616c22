#include "hub/locator.hpp"

#include "base/log.hpp"
#include "hub/hub.hpp"
#include "hub/ollama.hpp"

namespace spillway {

ModelLocator hub_locator(const Progress& progress, bool headers_only) {
  return [=](const std::string& given) -> ModelLocation {
    // Small enough to answer within a minute of a first run, on any machine.
    const std::string name = given.empty() ? "hf:HuggingFaceTB/SmolLM2-135M-Instruct" : given;
    if (name.starts_with(ollama_prefix)) {
      const OllamaModel model = find_ollama_model(name, ollama_stores());
      if (model.manifest.has_settings) {
        inform("Only the GGUF file of {} is used, and not its Modelfile's prompt or parameters.",
               model.name);
      }
      return {model.path};
    }
    if (!name.starts_with(hub_prefix)) return {name};
    if (!headers_only) return {fetch_model(name, HubSettings::from_environment(), progress)};
    auto found = glance_at_model(name, HubSettings::from_environment(), progress);
    if (const auto* cached = std::get_if<std::filesystem::path>(&found)) return {*cached};
    return {name, std::get<ModelFiles>(std::move(found))};
  };
}

}  // namespace spillway
