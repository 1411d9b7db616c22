// The kernels as host code sees them: a struct of arguments and a `launch` for each.
#pragma once

#include <cuda_runtime_api.h>

#include <cmath>
#include <cstdint>

#include "hand_over.hpp"
#include "spillway/formats.hpp"
#include "spillway/kernels.h"

namespace spw::cuda {

struct Gpu {
  int ordinal = 0;
  int capability = 0;  // of the code that it runs, as in 86
  int processors = 0;
  uint64_t most_shared_bytes = 0;  // of one block
  HandOver hand_over;
};

// Launches kernels on one stream. Where the GPU can, each after the first starts before the one
// in front has ended, and fetches what no operation writes while it waits.
class Launcher {
 public:
  Launcher(const Gpu& gpu, cudaStream_t stream) : gpu_(gpu), stream_(stream) {}
  const Gpu& gpu() const { return gpu_; }
  // For a library's kernels, which ours must not overlap.
  cudaStream_t lend_stream() {
    first_ = true;
    return stream_;
  }

  template <class Job>
  void operator()(void (*kernel)(Job), dim3 grid, int threads, const Job& job,
                  size_t shared_bytes = 0) {
    launch(reinterpret_cast<const void*>(kernel), grid, threads, &job, shared_bytes);
  }

 private:
  void launch(const void* kernel, dim3 grid, int threads, const void* job, size_t shared_bytes);

  const Gpu& gpu_;
  cudaStream_t stream_;
  bool first_ = true;
};

template <class Element>
struct Rows {
  Rows() = default;
  Rows(const spw_operand& operand)
      : data(operand.type == SPW_TYPE_ABSENT ? nullptr : static_cast<char*>(operand.data)),
        stride(operand.stride) {}
  SPW_INLINE Element* operator[](uint64_t row) const {
    return reinterpret_cast<Element*>(data + row * stride);
  }
  SPW_INLINE bool aligned(uint64_t bytes) const {
    return (reinterpret_cast<uint64_t>(data) | stride) % bytes == 0;
  }

  char* data = nullptr;
  uint64_t stride = 0;
};

// Hands out the arrays of an operation's scratch. With a null base it only counts their bytes.
class ScratchLayout {
 public:
  explicit ScratchLayout(void* base) : base_(reinterpret_cast<uint64_t>(base)) {}
  template <class Element>
  void take(Element*& array, uint64_t count) {
    array = reinterpret_cast<Element*>(base_ + bytes_);
    bytes_ += (count * sizeof(Element) + 255) / 256 * 256;
  }
  uint64_t bytes() const { return bytes_; }

 private:
  uint64_t base_;
  uint64_t bytes_ = 0;
};

// The matrix-vector kernel goes over the weights once for each run of this many tokens.
inline constexpr int few_tokens = 4;
// The most tokens of matmul.cu, which reads the fragments of half as many or of all.
inline constexpr int fragment_tokens = 32;
// The groups of a row of 8-bit activations are shuffled within runs of this many.
inline constexpr uint64_t shuffled_groups = 32;

// A piece is the groups of weights that share their bytes, and is one thread's work. It has two
// neighbouring groups, four, or four that are two apart.
enum class PieceShape { pair, four, spaced };
inline constexpr int piece_shapes = 3;

template <class Block>
concept HasLevels = requires {
  typename Block::Levels;
};
template <class Block>
concept HasPoints = requires {
  typename Block::Codebook;
};

template <class Block>
inline constexpr PieceShape piece_shape =
    Block::weights == 32 || HasPoints<Block> ? PieceShape::pair
    : Block::type == SPW_TYPE_Q2_K || Block::type == SPW_TYPE_Q3_K || Block::type == SPW_TYPE_Q6_K
        ? PieceShape::spaced
        : PieceShape::four;

// A stretch of a row of activations, for the 8-bit tensor cores.
struct alignas(16) Int8Step {
  static constexpr int columns = 128;
  static constexpr int block_columns = 32;
  static constexpr int blocks = columns / block_columns;
  unsigned words[columns / 4];
  float2 scales[blocks];  // the step, and the sum of the rounded values
};

// The forms of a packed operand. Those that no projection will read are null.
struct Packed {
  int tokens = 0;
  int columns = 0;
  int groups = 0;            // of a row, padded
  int4* quants = nullptr;    // [tokens, groups]: 16 values of 8 bits
  float2* scales = nullptr;  // [tokens, groups]: the step, and the sum of the rounded values
  float* floats = nullptr;   // [tokens, columns]
  uint16_t* bf16 = nullptr;  // [tokens, columns]
  // [tokens / 8, groups * 16]: 8 BF16 values each, in the order in which lanes with pieces of that
  // shape hand them to the tensor cores.
  uint4* fragments[piece_shapes] = {};
  Int8Step* steps = nullptr;  // [columns / 128, tokens]
  // [tokens]. Where it is present, `bf16` holds F16 instead, with each row divided by this power
  // of two.
  float* f16_scales = nullptr;
};

enum class PackKind { plain, rms_norm, glu };

struct Curve {
  int kind = SPW_CURVE_SILU;
  float limit = INFINITY;
};

struct PackJob {
  PackKind kind;
  Packed out;
  Rows<const float> in;
  Rows<const float> factor;
  float epsilon;
  Curve curve = {};
};
void launch(Launcher& launcher, const PackJob& job);

struct BlendJob {
  Rows<float> out;
  Rows<const float> in;
  const float* factor;
  Rows<const float> gate;
  Rows<const float> addend;
  int tokens;
  int columns;
  int group;
  float epsilon;
  float scale;
  float cap;
  bool wide_factor;  // with a part for each group
};
void launch(Launcher& launcher, const BlendJob& job);

struct Tile {
  const char* weights;
  const float* bias;
  Rows<float> out;
  uint64_t row_bytes;
  int rows;
  int32_t type;
  bool accumulate;
  float scale;  // of the weights
};

// Projections of the same tokens that read the weights as they are stored.
struct ProjectJob {
  static constexpr int most_tiles = 16;
  Packed in;
  int tile_count = 0;
  Tile tiles[most_tiles];
};
void launch_matvec(Launcher& launcher, const ProjectJob& job);
// Reads the fragments, and takes quantised weights only.
void launch_matmul(Launcher& launcher, const ProjectJob& job);
// The same for more than `fragment_tokens`.
void launch_wide_matmul(Launcher& launcher, const ProjectJob& job, void* scratch);
// For this and `launch_int8`, where blocks share a tile's columns. The launch may use the most that
// any of its tiles asks for.
uint64_t split_scratch_bytes(const Gpu& gpu, uint64_t tokens, uint64_t rows, uint64_t columns);

// Writes the tiles' results from products that were left in scratch.
struct FinishJob {
  struct Pending {
    Tile tile;
    const float* sums;  // [parts, tokens, rows]
    unsigned parts;
  };
  int tokens;
  const float* token_scales = nullptr;
  int tile_count = 0;
  Pending tiles[ProjectJob::most_tiles] = {};
};
void launch(Launcher& launcher, const FinishJob& job);

// Turns `count` weights into F32, BF16 or F16.
struct ExpandJob {
  void* out;
  int32_t out_type;
  const void* weights;
  int32_t type;
  uint64_t count;
};
void launch(Launcher& launcher, const ExpandJob& job);

struct EmbedJob {
  Rows<float> out;
  Rows<const uint64_t> addresses;
  int32_t type;
  int tokens;
  int columns;
};
void launch(Launcher& launcher, const EmbedJob& job);

struct SelectJob {
  Rows<float> out;
  Rows<const float> in;
  Rows<const int32_t> indices;
  int rows;
  int columns;
  bool scatters = false;  // the indices name rows of `out`, and not of `in`
};
void launch(Launcher& launcher, const SelectJob& job);

struct TopKJob {
  Rows<float> values;
  Rows<int32_t> indices;
  Rows<const float> in;
  int rows;
  int columns;
  int k;
  float scale;
};
void launch(Launcher& launcher, const TopKJob& job);

struct BiasJob {
  Rows<float> out;
  const float* bias;
  int rows;
  int columns;
};
void launch(Launcher& launcher, const BiasJob& job);

// Both sides are addresses on the device.
void launch(Launcher& launcher, const spw_copy& copy);

inline constexpr int most_head_size = 1024;
inline constexpr int slot_bits = 25;  // of a slot's number in its sequence

struct Rotary {
  const float* frequencies;
  int pairs;
  float gain;
  bool halves;
};

// A paged cache with one vector for each whole pool of tokens. There is none where `pool` is 0.
struct EntryCache {
  Rows<char> pages;
  const int32_t* tables;
  int slot_bytes;
  int pool;
};

struct AttentionJob {
  Rows<float> out;
  Rows<float> query;
  Rows<float> key;  // null, like `value`, if the slots are filled already
  Rows<float> value;
  Rows<char> pages;
  Rows<const int32_t> positions;
  Rows<const spw_segment> segments;
  const int32_t* tables;
  const float* frequencies;
  const float* query_norm;
  const float* key_norm;
  const float* sinks;
  Rows<const int32_t> selection;
  int selection_size;  // of a list, or 0 without one
  int selection_step;  // from one KV head's list to the next, or 0 where they share one
  int tokens;
  int segment_count;
  int heads;
  int kv_heads;
  int head_size;
  int value_size;
  int rotary_pairs;
  int slot_bytes;
  int slot_bound;
  int window;
  float scale;
  float epsilon;
  float rotary_gain;
  float query_growth;
  int growth_period;
  bool rotary_halves;
  bool gated;
  bool eight_bits;

  // Latent attention has one KV head, whose key goes on for 2 * rotary_pairs columns beyond
  // `head_size`. The part before them is the value, and `query` is the absorbed one.
  bool latent;
  Rows<float> rotary_queries;  // each head's columns end with its rotary ones
  int rotary_head_size;

  // Compressed attention is latent too, but the rotary columns end the `head_size`. A token sees
  // its window and its entries, and a selection is of the entries.
  bool compressed;
  bool normalises_queries;
  EntryCache entries;

  // Scratch, which `launch` lays out. Without `half_queries`, queries are rotated in place.
  uint16_t* half_queries;  // [tokens, heads, head_size]
  float* query_scales;     // [tokens, heads]
  float* partial_outs;     // [tokens, heads, splits, value_size]
  float2* partial_sums;    // [tokens, heads, splits]: the largest score, the sum of the weights
  int splits;
};

SPW_INLINE int key_size(const AttentionJob& job) {
  return job.head_size + (job.latent && !job.compressed ? 2 * job.rotary_pairs : 0);
}

uint64_t scratch_bytes(const Gpu& gpu, const AttentionJob& job);
void launch(Launcher& launcher, AttentionJob job, void* scratch);

inline constexpr int most_delta_size = 128;  // of keys and of values

struct DeltaJob {
  Rows<float> out;
  Rows<const float> mixed;
  Rows<const float> gate;
  Rows<const float> decay;
  Rows<const float> strength;
  Rows<float> states;
  Rows<const spw_delta_segment> segments;
  const float* taps;
  const float* rates;
  const float* decay_bias;
  const float* norm;
  int tokens;
  int segment_count;
  int channels;
  int tap_count;
  int heads;
  int key_heads;
  int key_size;
  int value_size;
  int head_decays;  // 1, or `key_size`
  float epsilon;
  float key_epsilon;
  float decay_floor;
  bool tiled_heads;
  bool sigmoid_gate;

  // Scratch, which `launch` lays out. Each segment has SPW_MOST_LOGGED entries more than tokens.
  float4* directions;    // [entries, 2 * key_heads, most_delta_size / 4]: queries, then keys
  float2* factors;       // [entries, heads]
  float4* row_decays;    // [entries, heads, most_delta_size / 4], where a head has several
  float* logged_values;  // [segments, SPW_MOST_LOGGED, heads * value_size]
};
uint64_t scratch_bytes(const Gpu& gpu, DeltaJob job);
void launch(Launcher& launcher, DeltaJob job, void* scratch);

// A kernel to ask the driver about.
const void* any_kernel();

}  // namespace spw::cuda
