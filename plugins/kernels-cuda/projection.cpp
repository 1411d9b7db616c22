#include "projection.hpp"

#include <algorithm>

#include "device/int8_jobs.hpp"
#include "spillway/operations.hpp"
#include "spillway/weight_types.hpp"

namespace spw::cuda {
namespace {

// Bounds the scratch. It holds a whole tile of the usual size and formats.
constexpr uint64_t most_expanded_bytes = 128 * mebibyte;
constexpr uint64_t most_workspace_bytes = 8 * mebibyte;

// Of the products in F16, which wait there for their tokens' scales.
constexpr uint64_t most_sum_bytes = 32 * mebibyte;
// cuBLAS takes a tile in parts of a multiple of this many rows.
constexpr uint64_t row_unit = 256;

Path path_for(const Gpu& gpu, uint64_t tokens, int32_t type) {
  return gpu.hand_over.path(family_of(type), tokens);
}

bool is_wide(Path path, uint64_t tokens) { return path == Path::bf16 && tokens > fragment_tokens; }

int32_t cublas_type_for(const Gpu& gpu, int32_t type) {
  return type == SPW_TYPE_F32 ? SPW_TYPE_F32 : gpu.hand_over.cublas_type;
}

// Fewer tokens may take a path that needs more, and a size must not shrink as they grow.
template <class Bytes>
uint64_t most_up_to(uint64_t tokens, Bytes bytes_for) {
  uint64_t most = bytes_for(tokens);
  for (const uint64_t fewer : range_ends) {
    if (fewer < tokens) most = std::max(most, bytes_for(fewer));
  }
  return most;
}

// Lays the forms out from `start`, which is not 0, and moves it to their end.
Packed lay_out_forms(const Gpu& gpu, uint64_t tokens, uint64_t columns, uint64_t weight_types,
                     uint64_t& start) {
  const uint64_t groups = round_up(divide_up(columns, group_weights), shuffled_groups);
  Packed packed{static_cast<int>(tokens), static_cast<int>(columns), static_cast<int>(groups)};
  const auto take = [&]<class Element>(Element*& form, uint64_t count) {
    if (form != nullptr) return;
    form = reinterpret_cast<Element*>(start);
    start += round_up(count * sizeof(Element), 256);
  };
  Formats::for_each([&]<class Block>(const Block&) {
    if ((weight_types >> Block::type & 1) == 0) return;
    const Path path = path_for(gpu, tokens, Block::type);
    if (path == Path::matvec && Block::quantised) {
      take(packed.quants, tokens * groups);
      take(packed.scales, tokens * groups);
    } else if (path == Path::bf16) {
      take(packed.fragments[static_cast<int>(piece_shape<Block>)],
           round_up(tokens, fragment_tokens) * groups * 2);
    } else if (path == Path::int8) {
      take(packed.steps, tokens * divide_up(columns, Int8Step::columns));
    } else if (path == Path::cublas && cublas_type_for(gpu, Block::type) != SPW_TYPE_F32) {
      take(packed.bf16, tokens * columns);
      if (gpu.hand_over.cublas_type == SPW_TYPE_F16) take(packed.f16_scales, tokens);
    } else {
      take(packed.floats, tokens * columns);
    }
  });
  return packed;
}

// A projection by cuBLAS. Its scratch is the workspace, the sums, and then the expanded rows.
struct Expansion {
  Expansion(const Gpu& gpu, uint64_t tokens, const spw_operand& weights)
      : type(cublas_type_for(gpu, weights.type)),
        rows(weights.rows),
        workspace_bytes(std::min(round_up(32 * tokens * rows, 256), most_workspace_bytes)) {
    const auto take_rows = [&](uint64_t row_bytes, uint64_t most_bytes) {
      const uint64_t taken = std::clamp(most_bytes, row_bytes, weights.rows * row_bytes);
      const uint64_t fitting = taken / row_bytes;
      if (fitting < rows) rows = fitting < row_unit ? fitting : fitting / row_unit * row_unit;
      return taken;
    };
    if (type == SPW_TYPE_F16) {
      const uint64_t row_bytes = tokens * sizeof(float);
      sum_bytes =
          round_up(take_rows(row_bytes, std::max(most_sum_bytes, row_unit * row_bytes)), 256);
    }
    if (type == weights.type) return;
    bytes = take_rows(format_info(type).row_bytes(weights.columns), most_expanded_bytes);
  }

  int32_t type;
  uint64_t rows;  // at a time
  uint64_t workspace_bytes;
  uint64_t sum_bytes = 0;
  uint64_t bytes = 0;
};

Tile tile_of(const spw_operation& project) {
  const spw_operand& weights = operand(project, SPW_PROJECT_WEIGHTS);
  return {static_cast<const char*>(weights.data),
          Rows<const float>(operand(project, SPW_PROJECT_BIAS))[0],
          Rows<float>(operand(project, SPW_PROJECT_OUT)),
          format_info(weights.type).row_bytes(weights.columns),
          static_cast<int>(weights.rows),
          weights.type,
          attribute(project, "accumulate") != 0,
          static_cast<float>(attribute(project, "scale", 1))};
}

// `count` of a tile's rows.
Tile rows_of(Tile tile, uint64_t first, uint64_t count) {
  tile.weights += first * tile.row_bytes;
  if (tile.bias != nullptr) tile.bias += first;
  tile.out.data += first * sizeof(float);
  tile.rows = static_cast<int>(count);
  return tile;
}

void project_by_blas(Launcher& launcher, Blas& blas, const spw_operation& project, char* scratch) {
  const Packed in = packed_operand(launcher.gpu(), project, SPW_PROJECT_IN);
  const Expansion expansion(launcher.gpu(), in.tokens, operand(project, SPW_PROJECT_WEIGHTS));
  const Tile tile = tile_of(project);
  const bool scaled = expansion.type == SPW_TYPE_F16;
  auto* sums = reinterpret_cast<float*>(scratch + expansion.workspace_bytes);
  char* expanded = scratch + expansion.workspace_bytes + expansion.sum_bytes;
  for (uint64_t first = 0, rows = tile.rows; first < rows; first += expansion.rows) {
    const Tile part = rows_of(tile, first, std::min(expansion.rows, rows - first));
    Product product{part.out,
                    expansion.type == SPW_TYPE_F32 ? static_cast<void*>(in.floats) : in.bf16,
                    part.weights,
                    expansion.type,
                    static_cast<uint64_t>(in.tokens),
                    static_cast<uint64_t>(part.rows),
                    static_cast<uint64_t>(in.columns),
                    tile.accumulate && !scaled,
                    scaled ? 1 : tile.scale};
    if (scaled) product.out = floats(sums, product.tokens, product.rows);
    if (expansion.bytes != 0) {
      launch(launcher, ExpandJob{expanded, expansion.type, part.weights, tile.type,
                                 product.rows * product.columns});
      product.weights = expanded;
    }
    blas.multiply(launcher.lend_stream(), product, {scratch, expansion.workspace_bytes});
    if (scaled) launch(launcher, FinishJob{in.tokens, in.f16_scales, 1, {{part, sums, 1}}});
  }
  if (tile.bias != nullptr && !scaled) {
    launch(launcher, BiasJob{tile.out, tile.bias, in.tokens, tile.rows});
  }
}

}  // namespace

uint64_t packed_bytes(const Gpu& gpu, uint64_t tokens, uint64_t columns, uint64_t weight_types) {
  return most_up_to(tokens, [&](uint64_t count) {
    uint64_t end = 1;
    lay_out_forms(gpu, count, columns, weight_types, end);
    return end - 1;
  });
}

Packed packed_operand(const Gpu& gpu, const spw_operation& operation, size_t index) {
  const spw_operand& packed = operand(operation, index);
  auto start = reinterpret_cast<uint64_t>(packed.data);
  return lay_out_forms(gpu, packed.rows, packed.columns, weight_types_in(operation), start);
}

uint64_t projection_scratch_bytes(const Gpu& gpu, const spw_operation& project) {
  const spw_operand& weights = operand(project, SPW_PROJECT_WEIGHTS);
  return most_up_to(operand(project, SPW_PROJECT_IN).rows, [&](uint64_t tokens) -> uint64_t {
    const Path path = path_for(gpu, tokens, weights.type);
    if (path == Path::int8 || is_wide(path, tokens)) {
      return split_scratch_bytes(gpu, tokens, weights.rows, weights.columns);
    }
    if (path != Path::cublas) return 0;
    const Expansion expansion(gpu, tokens, weights);
    return expansion.workspace_bytes + expansion.sum_bytes + expansion.bytes;
  });
}

size_t launch_projections(Launcher& launcher, Blas& blas, std::span<const spw_operation> operations,
                          char* scratch) {
  const auto path_of = [&](const spw_operation& project) {
    return path_for(launcher.gpu(), operand(project, SPW_PROJECT_IN).rows,
                    operand(project, SPW_PROJECT_WEIGHTS).type);
  };
  const spw_operation& first = operations.front();
  const Path path = path_of(first);
  if (path == Path::cublas) {
    project_by_blas(launcher, blas, first, scratch);
    return 1;
  }
  ProjectJob job{packed_operand(launcher.gpu(), first, SPW_PROJECT_IN)};
  for (const spw_operation& next : operations) {
    if (job.tile_count == ProjectJob::most_tiles || std::string_view(next.name) != SPW_PROJECT ||
        operand(next, SPW_PROJECT_IN).data != operand(first, SPW_PROJECT_IN).data ||
        path_of(next) != path) {
      break;
    }
    job.tiles[job.tile_count++] = tile_of(next);
  }
  if (path == Path::int8) {
    launch_int8(launcher, job, scratch);
  } else if (is_wide(path, job.in.tokens)) {
    launch_wide_matmul(launcher, job, scratch);
  } else {
    (path == Path::matvec ? launch_matvec : launch_matmul)(launcher, job);
  }
  return job.tile_count;
}

}  // namespace spw::cuda
