// Cuts a model's matrices into tiles. The cuts never depend on budgets, so neither do the logits.
#pragma once

#include <optional>
#include <vector>

#include "plan/step_needs.hpp"

namespace spillway {

struct Tiling {
  // The tiles of one tensor. All but the last have `rows` rows.
  struct Cut {
    TileId first = 0;
    uint32_t count = 0;
    uint64_t rows = 0;
  };

  std::vector<Tile> tiles;
  std::vector<Cut> cuts;  // one for each tensor; empty for a hashed table
  uint64_t tile_bytes = 0;
  std::vector<ExpertLayer> experts;
  std::vector<StepCost> costs;
  uint64_t bytes = 0;  // of all tiles and experts

  Weights weights() const { return {tiles, experts, costs}; }
};

// Whether the second is the down projection of the first, a gate and an up.
bool form_gated_unit(const Linear* first, const Linear* second);

Tiling cut_into_tiles(const Model& model, std::span<const StepNeeds> steps,
                      std::optional<uint64_t> tile_bytes);

}  // namespace spillway
