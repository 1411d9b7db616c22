#include "engine/routing_trace.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "model/hyperparameters.hpp"
#include "spillway/operations.h"
#include "text/json.hpp"

namespace spillway {

namespace {

constexpr int format_version = 1;  // also of a line that states none

std::vector<uint32_t> layer_choices(const Json& ids, const std::string& place, size_t layer,
                                    uint64_t experts) {
  if (!ids.is_array() || ids.empty() || ids.size() > SPW_MOST_CHOICES) {
    refuse("{}: layer {} must be a list of 1 to {} experts.", place, layer, SPW_MOST_CHOICES);
  }
  std::vector<uint32_t> choices;
  for (const Json& id : ids) {
    if (!id.is_number_unsigned() || id.get<uint64_t>() >= experts) {
      refuse("{}: layer {} chooses {:.40}, but experts are whole numbers from 0 to {}.", place,
             layer, json_text(id), experts - 1);
    }
    if (std::ranges::count(choices, id.get<uint32_t>()) > 0) {
      refuse("{}: layer {} chooses expert {} twice.", place, layer, id.get<uint32_t>());
    }
    choices.push_back(id.get<uint32_t>());
  }
  return choices;
}

void add_token(const Json& token, const std::string& place, uint64_t experts, RoutingTrace& trace) {
  if (const Json& version = member(token, "version");
      !version.is_null() && version != format_version) {
    refuse("{} has the version {:.40}, and this spillway reads version {}. Upgrade it.", place,
           json_text(version), format_version);
  }
  const Json& layers = member(token, "layers");
  if (!layers.is_array() || layers.empty() || layers.size() > most_layers) {
    refuse(R"({} is no token's routing: it needs "layers", with 1 to {} lists of experts.)", place,
           most_layers);
  }
  const bool first = trace.chosen.empty();
  if (!first && layers.size() != trace.chosen.size()) {
    refuse("{} has {} layers, but the first token has {}.", place, layers.size(),
           trace.chosen.size());
  }
  for (size_t layer = 0; layer < layers.size(); ++layer) {
    const std::vector<uint32_t> choices = layer_choices(layers[layer], place, layer, experts);
    if (first) trace.chosen.push_back(static_cast<uint32_t>(choices.size()));
    if (choices.size() != trace.chosen[layer]) {
      refuse("{}: layer {} chooses {} experts, but {} for the first token.", place, layer,
             choices.size(), trace.chosen[layer]);
    }
    trace.choices.insert(trace.choices.end(), choices.begin(), choices.end());
  }
}

void number_through_layers(RoutingTrace& trace) {
  for (size_t at = 0; at < trace.choices.size();) {
    for (uint32_t layer = 0; layer < trace.chosen.size(); ++layer) {
      for (uint32_t i = 0; i < trace.chosen[layer]; ++i) {
        trace.choices[at++] += layer * trace.layer_experts;
      }
    }
  }
}

}  // namespace

RoutingTrace parse_routing(std::string_view text, const std::string& name, uint64_t layer_experts) {
  if (layer_experts > SPW_MOST_EXPERTS) {
    refuse("a layer has at most {} experts, not {}.", SPW_MOST_EXPERTS, layer_experts);
  }
  RoutingTrace trace{.layer_experts = static_cast<uint32_t>(layer_experts)};
  for (size_t number = 1; !text.empty(); ++number) {
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    if (line.find_first_not_of(" \t\r") == std::string_view::npos) continue;
    const std::string place = fmt::format("line {} of {}", number, name);
    add_token(parse_json(line, place), place, layer_experts != 0 ? layer_experts : SPW_MOST_EXPERTS,
              trace);
  }
  if (trace.choices.empty()) refuse("{} has no tokens. Record some with --record-routing.", name);
  if (layer_experts == 0) trace.layer_experts = std::ranges::max(trace.choices) + 1;
  number_through_layers(trace);
  return trace;
}

}  // namespace spillway
