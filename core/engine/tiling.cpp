#include "engine/tiling.hpp"

#include <algorithm>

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

// As even as they can be, in the multiples that kernels like.
uint64_t rows_per_tile(const Tensor& tensor, uint64_t tile_bytes) {
  const uint64_t most = std::max<uint64_t>(tile_bytes / tensor.row_bytes, 1);
  const uint64_t unit = most >= 1024 ? 256 : most >= 64 ? 16 : 1;
  const uint64_t count = spw::divide_up(tensor.rows, most / unit * unit);
  return spw::round_up(spw::divide_up(tensor.rows, count), unit);
}

}  // namespace

ExpertLayer locate_experts(const Model& model, const Experts& experts, uint32_t layer,
                           ExpertId first) {
  ExpertLayer found{layer, first, experts.count, experts.chosen};
  for (size_t part = 0; part < experts.matrices.size(); ++part) {
    const ExpertMatrix& matrix = experts.matrices[part];
    const Tensor& tensor = model.tensors[matrix.weights];
    found.extents[part] = {tensor.shard, tensor.offset + matrix.first_row * tensor.row_bytes,
                           matrix.rows * tensor.row_bytes};
    found.strides[part] = tensor.bytes() / experts.count;
    found.weights += matrix.rows * tensor.columns;
  }
  return found;
}

Tiling cut_into_tiles(const Model& model, std::optional<uint64_t> tile_bytes) {
  Tiling tiling{.cuts = std::vector<Tiling::Cut>(model.tensors.size()),
                .tile_bytes = tile_bytes.value_or(usual_tile_bytes(model))};
  uint32_t step = 0;
  const auto cut = [&](TensorId id, uint32_t layer, TileRole role) {
    const Tensor& tensor = model.tensors[id];
    Tiling::Cut& made = tiling.cuts[id];
    if (made.count > 0) return;
    made = {static_cast<TileId>(tiling.tiles.size()), 0, rows_per_tile(tensor, tiling.tile_bytes)};
    for (uint64_t row = 0; row < tensor.rows; row += made.rows, ++made.count) {
      if (tiling.tiles.size() == most_tiles) {
        refuse("tiles of {} would be more than {} for this model. Raise tiers.tile.",
               binary_size(tiling.tile_bytes), most_tiles);
      }
      const uint64_t rows = std::min(made.rows, tensor.rows - row);
      const Extent extent{tensor.shard, tensor.offset + row * tensor.row_bytes,
                          rows * tensor.row_bytes};
      tiling.tiles.push_back({extent, rows * tensor.columns, layer, step, role});
    }
    tiling.bytes += tensor.bytes();
  };
  const auto cut_step = [&](const Linear& linear, uint32_t layer) {
    for (const Projection& projection : linear.projections) {
      const bool wide = projection.out == Activation::gate || projection.out == Activation::up;
      cut(projection.weights, layer, wide ? TileRole::shareable : TileRole::ordinary);
    }
    ++step;
  };

  for (const Step& next : model.prologue) {
    if (const Linear* linear = linear_of(next)) cut_step(*linear, 0);
  }
  ExpertId experts_so_far = 0;
  for (const Block& block : model.blocks) {
    for (const Step& next : block.steps) {
      if (const Linear* linear = linear_of(next)) cut_step(*linear, block.layer);
      if (const auto* experts = std::get_if<Experts>(&next)) {
        tiling.experts.push_back(locate_experts(model, *experts, block.layer, experts_so_far));
        tiling.bytes += experts->count * tiling.experts.back().bytes();
        experts_so_far += experts->count;
      }
    }
  }
  cut_step(model.output, model.layers);
  for (const Step& next : model.prologue) {
    const auto* embed = std::get_if<Embed>(&next);
    if (embed != nullptr) cut(embed->table, model.layers, TileRole::lookup);
  }
  return tiling;
}

}  // namespace spillway
