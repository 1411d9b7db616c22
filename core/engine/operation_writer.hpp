// Spells a model's steps as the operations of operations.h, for one kernel set's memory.
#pragma once

#include "engine/tiling.hpp"
#include "engine/workspace.hpp"
#include "spillway/operations.hpp"

namespace spillway {

// One tile of one projection.
struct TileUse {
  const Projection* projection = nullptr;
  TileId tile = 0;
  uint64_t first_row = 0;
  uint64_t rows = 0;
};

std::vector<TileUse> tile_uses(const Model& model, const Tiling& tiling, const Linear& linear);

struct OperationWriter {
  const Model& model;
  PassShape shape;
  Workspace layout;
  std::byte* workspace = nullptr;
  std::span<float* const> vectors;  // empty when only the shapes matter

  spw::Operation embed(const Embed& embed) const;
  spw::Operation blend(const Blend& blend) const;
  spw::Operation input(const Linear& linear) const;
  spw::Operation project(const Linear& linear, const TileUse& use, const std::byte* weights) const;
  spw::Operation attend(const Attention& attention, const spw_operand& cache) const;
  spw::Operation recur(const DeltaNet& net, const spw_operand& states) const;
  // `ahead` keeps the routing apart from the one that the next two use.
  spw::Operation route(const Experts& experts, bool ahead) const;
  spw::Operation compute_experts(const Experts& experts, void* table) const;
  spw::Operation mix(const Experts& experts) const;
  spw::Operation cap_logits() const;
  // Needed before the output step, unless every token gives logits.
  spw::Operation select() const;
  spw::Operation top_k() const;

  // What a step reads to make its input, and the columns that one tile writes.
  std::vector<spw_operand> sources(const Linear& linear) const;
  spw_operand target(const Linear& linear, const TileUse& use) const;
  spw_operand activation(Activation which, uint64_t rows, uint64_t columns) const;

 private:
  uint64_t rows_of(const Linear& linear) const;
  spw_operand packed(const Linear& linear) const;
  spw_operand vector(std::optional<VectorId> id, uint64_t rows = 1) const;
  spw_operand choices(const Experts& experts, bool ahead) const;
  spw_operand choice_weights(const Experts& experts, bool ahead) const;
  spw_operand expert_outputs(const Experts& experts) const;
  void* at(uint64_t offset) const;
};

}  // namespace spillway
