#include "plan/tiling.hpp"

#include <algorithm>
#include <utility>

#include "base/units.hpp"

namespace spillway {

namespace {

constexpr uint64_t most_tiles = 1U << 18;

// Large tiles make for few launches and efficient products, and small ones for a small ring.
uint64_t usual_tile_bytes(const Model& model) {
  uint64_t bytes = 0;
  for (const Tensor& tensor : model.tensors) bytes += tensor.bytes();
  return std::clamp(bytes / 32, 64 * KiB, 32 * MiB);
}

// As even as they can be, in whole heads or else in the multiples that kernels like.
uint64_t rows_per_tile(const Tensor& tensor, uint64_t tile_bytes, const Heads* heads) {
  const uint64_t least = heads != nullptr ? tensor.rows / heads->count : 1;
  const uint64_t most = std::max(tile_bytes / tensor.row_bytes, least);
  const uint64_t unit = heads != nullptr ? least : most >= 1024 ? 256 : most >= 64 ? 16 : 1;
  const uint64_t count = spw::divide_up(tensor.rows, most / unit * unit);
  return spw::round_up(spw::divide_up(tensor.rows, count), unit);
}

bool is_gate_or_up(const Projection& projection) {
  return projection.out == Activation::gate || projection.out == Activation::up;
}

}  // namespace

bool form_gated_unit(const Linear* first, const Linear* second) {
  if (first == nullptr || second == nullptr) return false;
  const Glu* gated = std::get_if<Glu>(&second->input);
  return first->projections.size() == 2 && std::ranges::all_of(first->projections, is_gate_or_up) &&
         gated != nullptr && gated->gate == Activation::gate && gated->up == Activation::up &&
         second->projections.size() == 1;
}

Tiling cut_into_tiles(const Model& model, std::span<const StepNeeds> steps,
                      std::optional<uint64_t> tile_bytes) {
  Tiling tiling{.cuts = std::vector<Tiling::Cut>(model.tensors.size()),
                .tile_bytes = tile_bytes.value_or(usual_tile_bytes(model))};
  uint32_t step = 0;
  const auto cut = [&](TensorId id, uint32_t layer, TileRole role, const Linear* linear) {
    const Tensor& tensor = model.tensors[id];
    const Heads* heads = linear != nullptr ? std::get_if<Heads>(&linear->input) : nullptr;
    const Glu* gated = linear != nullptr ? std::get_if<Glu>(&linear->input) : nullptr;
    const uint64_t inputs = heads != nullptr ? heads->count : gated != nullptr && gated->up ? 2 : 1;
    Tiling::Cut& made = tiling.cuts[id];
    if (made.count > 0) return;
    made = {static_cast<TileId>(tiling.tiles.size()), 0,
            rows_per_tile(tensor, tiling.tile_bytes, heads)};
    for (uint64_t row = 0; row < tensor.rows; row += made.rows, ++made.count) {
      if (tiling.tiles.size() == most_tiles) {
        refuse("tiles of {} would be more than {} for this model. Raise tiers.tile.",
               binary_size(tiling.tile_bytes), most_tiles);
      }
      const uint64_t rows = std::min(made.rows, tensor.rows - row);
      const Extent extent{tensor.shard, tensor.offset + row * tensor.row_bytes,
                          rows * tensor.row_bytes};
      tiling.tiles.push_back({extent, rows * tensor.columns, layer, step, role,
                              inputs * tensor.columns * sizeof(float), rows * sizeof(float)});
    }
    tiling.bytes += tensor.bytes();
  };

  ExpertId experts_so_far = 0;
  const Linear* previous = nullptr;
  size_t previous_first = 0;
  for (const StepNeeds& next : steps) {
    const bool ends_unit =
        form_gated_unit(std::exchange(previous, next.reads.projections), next.reads.projections);
    const size_t unit_first = std::exchange(previous_first, tiling.tiles.size());
    tiling.costs.push_back(next.cost);
    if (next.reads.experts) {
      ExpertLayer& experts = tiling.experts.emplace_back(*next.reads.experts);
      experts.layer = next.layer;
      experts.row_bytes = model.hidden() * sizeof(float);
      experts.first = std::exchange(experts_so_far, experts_so_far + experts.count);
      tiling.bytes += experts.count * experts.bytes();
    }
    if (next.reads.projections == nullptr) continue;
    for (const Projection& projection : next.reads.projections->projections) {
      cut(projection.weights, next.layer,
          is_gate_or_up(projection) ? TileRole::shareable : TileRole::ordinary,
          next.reads.projections);
    }
    for (size_t id = unit_first; ends_unit && id < tiling.tiles.size(); ++id) {
      tiling.tiles[id].in_gated_unit = true;
    }
    ++step;
  }
  for (const StepNeeds& next : steps) {
    // A draft head reads its few rows, rather than hold a second copy of its model's table.
    if (next.reads.rows == nullptr || next.reads.rows->hash || model.is_head) continue;
    cut(next.reads.rows->table, model.layers, TileRole::lookup, nullptr);
  }
  return tiling;
}

}  // namespace spillway
