#include "engine/model_location.hpp"

#include "hub/hub.hpp"

namespace spillway {

std::string locate_model(const std::string& name, const Progress& progress) {
  // Small enough to answer within a minute of a first run, on any machine.
  constexpr std::string_view default_model = "hf:HuggingFaceTB/SmolLM2-135M-Instruct";
  if (!name.empty() && !name.starts_with(hub_prefix)) return name;
  return fetch_model(name.empty() ? default_model : std::string_view(name),
                     HubSettings::from_environment(), progress);
}

}  // namespace spillway
