// Reads the experts that each token chose: {"tok": N, "layers": [[ids], ...]}, a line for each.
#pragma once

#include <cstdint>
#include <numeric>
#include <string>
#include <string_view>
#include <vector>

namespace spillway {

struct RoutingTrace {
  uint32_t layer_experts = 0;
  std::vector<uint32_t> chosen;  // how many each layer chooses
  // Token by token and layer by layer, with the experts numbered through the layers.
  std::vector<uint32_t> choices;

  size_t experts() const { return chosen.size() * layer_experts; }
  size_t tokens() const { return choices.size() / std::reduce(chosen.begin(), chosen.end()); }
};

// Errors call the file `name`. With 0 for `layer_experts`, the highest that is chosen tells.
RoutingTrace parse_routing(std::string_view text, const std::string& name, uint64_t layer_experts);

}  // namespace spillway
