#include "projection.hpp"

#include <algorithm>

#include "spillway/operations.hpp"
#include "spillway/weight_types.hpp"

namespace spw::cuda {
namespace {

// The first two read the weights as stored. The others hand plain numbers to cuBLAS.
enum class Method { matvec, matmul, bf16, f32 };

// Where the tensor-core kernel cannot take over.
constexpr uint64_t most_matvec_tokens = 2 * few_tokens;
// Beyond this many tokens it pays to expand the weights once.
constexpr uint64_t some_tokens = 128;
// Bounds the scratch. It holds a whole tile of the usual size and formats.
constexpr uint64_t most_expanded_bytes = 128 * mebibyte;
constexpr uint64_t most_workspace_bytes = 8 * mebibyte;

Method method_for(const Gpu& gpu, uint64_t tokens, int32_t type) {
  const bool has_bf16 = gpu.capability >= 80;
  const bool quantised = format_info(type).block_weights > 1;
  if (quantised && has_bf16 && tokens > few_tokens && tokens <= some_tokens) return Method::matmul;
  if (tokens <= most_matvec_tokens) return Method::matvec;
  return has_bf16 && type != SPW_TYPE_F32 ? Method::bf16 : Method::f32;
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
    const Method method = method_for(gpu, tokens, Block::type);
    if (method == Method::matvec && Block::quantised) {
      take(packed.quants, tokens * groups);
      take(packed.scales, tokens * groups);
    } else if (method == Method::matmul) {
      take(packed.fragments[static_cast<int>(piece_shape<Block>)],
           round_up(tokens, fragment_tokens) * groups * 2);
    } else if (method == Method::bf16) {
      take(packed.bf16, tokens * columns);
    } else {
      take(packed.floats, tokens * columns);
    }
  });
  return packed;
}

// A projection by cuBLAS. Its scratch is the workspace and then the expanded rows.
struct Expansion {
  Expansion(const Gpu& gpu, const spw_operation& project) {
    const spw_operand& weights = operand(project, SPW_PROJECT_WEIGHTS);
    const uint64_t tokens = operand(project, SPW_PROJECT_IN).rows;
    const Method method = method_for(gpu, tokens, weights.type);
    if (method == Method::matvec || method == Method::matmul) return;
    type = method == Method::f32 ? SPW_TYPE_F32 : SPW_TYPE_BF16;
    workspace_bytes = std::min(round_up(32 * tokens * weights.rows, 256), most_workspace_bytes);
    rows = weights.rows;
    if (type == weights.type) return;
    const uint64_t row_bytes = format_info(type).row_bytes(weights.columns);
    bytes = std::clamp(most_expanded_bytes, row_bytes, rows * row_bytes);
    const uint64_t fitting = bytes / row_bytes;
    if (fitting < rows) rows = fitting < 256 ? fitting : fitting / 256 * 256;
  }

  int32_t type = SPW_TYPE_ABSENT;
  uint64_t rows = 0;  // at a time
  uint64_t bytes = 0;
  uint64_t workspace_bytes = 0;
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

void project_by_blas(Launcher& launcher, Blas& blas, const spw_operation& project, char* scratch) {
  const Expansion expansion(launcher.gpu(), project);
  const Packed in = packed_operand(launcher.gpu(), project, SPW_PROJECT_IN);
  const Tile tile = tile_of(project);
  Product product{tile.out,
                  expansion.type == SPW_TYPE_F32 ? static_cast<void*>(in.floats) : in.bf16,
                  tile.weights,
                  expansion.type,
                  static_cast<uint64_t>(in.tokens),
                  0,
                  static_cast<uint64_t>(in.columns),
                  tile.accumulate,
                  tile.scale};
  for (uint64_t first = 0, rows = tile.rows; first < rows; first += expansion.rows) {
    product.rows = std::min(expansion.rows, rows - first);
    product.out.data = tile.out.data + first * sizeof(float);
    if (expansion.bytes != 0) {
      char* expanded = scratch + expansion.workspace_bytes;
      launch(launcher, ExpandJob{expanded, expansion.type, tile.weights + first * tile.row_bytes,
                                 tile.type, product.rows * product.columns});
      product.weights = expanded;
    }
    blas.multiply(launcher.lend_stream(), product, {scratch, expansion.workspace_bytes});
  }
  if (tile.bias != nullptr) launch(launcher, BiasJob{tile.out, tile.bias, in.tokens, tile.rows});
}

}  // namespace

uint64_t packed_bytes(const Gpu& gpu, uint64_t tokens, uint64_t columns, uint64_t weight_types) {
  // Fewer tokens may take more forms, and the size must not shrink as they grow.
  uint64_t most = 0;
  for (const uint64_t bound : {uint64_t{few_tokens}, most_matvec_tokens, some_tokens, tokens}) {
    uint64_t end = 1;
    lay_out_forms(gpu, std::min(tokens, bound), columns, weight_types, end);
    most = std::max(most, end - 1);
  }
  return most;
}

Packed packed_operand(const Gpu& gpu, const spw_operation& operation, size_t index) {
  const spw_operand& packed = operand(operation, index);
  auto start = reinterpret_cast<uint64_t>(packed.data);
  return lay_out_forms(gpu, packed.rows, packed.columns, weight_types_in(operation), start);
}

uint64_t projection_scratch_bytes(const Gpu& gpu, const spw_operation& project) {
  const Expansion expansion(gpu, project);
  return expansion.workspace_bytes + expansion.bytes;
}

size_t launch_projections(Launcher& launcher, Blas& blas, std::span<const spw_operation> operations,
                          char* scratch) {
  const auto method_of = [&](const spw_operation& project) {
    return method_for(launcher.gpu(), operand(project, SPW_PROJECT_IN).rows,
                      operand(project, SPW_PROJECT_WEIGHTS).type);
  };
  const spw_operation& first = operations.front();
  const Method method = method_of(first);
  if (method == Method::bf16 || method == Method::f32) {
    project_by_blas(launcher, blas, first, scratch);
    return 1;
  }
  ProjectJob job{packed_operand(launcher.gpu(), first, SPW_PROJECT_IN)};
  for (const spw_operation& next : operations) {
    if (job.tile_count == ProjectJob::most_tiles || std::string_view(next.name) != SPW_PROJECT ||
        operand(next, SPW_PROJECT_IN).data != operand(first, SPW_PROJECT_IN).data ||
        method_of(next) != method) {
      break;
    }
    job.tiles[job.tile_count++] = tile_of(next);
  }
  (method == Method::matvec ? launch_matvec : launch_matmul)(launcher, job);
  return job.tile_count;
}

}  // namespace spw::cuda
