// The arithmetic of the operations. The sources in math/ are compiled once for each instruction
// set, into a namespace of its name. No function here starts a thread or allocates.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "spillway/operations.h"

namespace cpu {

// Row `index` of an operand.
template <class Element = float>
Element* row_of(const spw_operand& operand, uint64_t index) {
  return reinterpret_cast<Element*>(static_cast<std::byte*>(operand.data) + index * operand.stride);
}

inline bool is_given(const spw_operand& operand) { return operand.type != SPW_TYPE_ABSENT; }

inline constexpr uint64_t cache_line_bytes = 64;

// Quantised weights and activations meet in chunks of this many columns.
inline constexpr uint64_t chunk_columns = 256;

// A token's packed activations: floats if any weights are floats, then 8-bit slices if any are
// quantised. Both are padded with zeros to whole chunks.
struct PackedLayout {
  PackedLayout(uint64_t columns, uint64_t weight_types);
  uint64_t token_bytes() const { return float_bytes + slice_bytes; }

  uint64_t float_bytes = 0;
  uint64_t slice_bytes = 0;
};

struct Packing {
  enum class Kind { plain, rms_norm, glu } kind;
  spw_operand out, in, factor;
  PackedLayout layout;
  float epsilon;
  int32_t curve;
  float limit;
};

struct Projection {
  spw_operand out, in, weights, bias;
  PackedLayout layout;
  bool accumulate = false;
  // Each token's row of `in` and of `out`, where that is not simply its number.
  const uint32_t* in_rows = nullptr;
  const uint32_t* out_rows = nullptr;
  float scale = 1;  // of the weights
};

// A projection is fastest in whole panels of rows, and takes at most a batch of tokens at a time.
inline constexpr uint64_t panel_rows = 16;
inline constexpr uint64_t batch_tokens = 72;

// The fewest rows that are worth projecting at a time.
inline uint64_t unit_rows(uint64_t tokens) { return tokens == 1 ? 4 : panel_rows; }

struct Range {
  uint64_t begin = 0;
  uint64_t end = 0;
  uint64_t size() const { return end - begin; }
};

// These pieces of [0, total), in pieces of `size`.
inline Range pieces(Range indices, uint64_t size, uint64_t total) {
  return {indices.begin * size, std::min(indices.end * size, total)};
}

inline Range piece(uint64_t index, uint64_t size, uint64_t total) {
  return pieces({index, index + 1}, size, total);
}

// A paged cache, and where a pass's tokens lie in it.
struct Pages {
  spw_operand cache, positions, segments, tables;
  uint64_t slot_bytes;
};

struct Rotation {
  spw_operand frequencies;
  float gain;
  bool halves;
};

// There are none where `pool` is 0.
struct Entries {
  Pages pages;
  uint64_t pool;
};

struct Attention {
  spw_operand out, query, key, value, query_norm, key_norm, sinks, selection;
  Pages pages;
  Rotation rotation;
  uint64_t head_size, value_size, heads, kv_heads, window;
  float scale, epsilon;
  bool gated;
  bool latent;  // a value is the start of its key
  float query_growth;
  uint64_t growth_period;
  bool head_selections;
  // Of `compressed_attention`, whose selection is of the entries.
  bool compressed;
  Entries entries;
  bool raw_queries;

  uint64_t query_step() const { return gated ? 2 * head_size : head_size; }  // from head to head
};

// Attention whose queries, in the scratch, are put together from these two.
struct LatentAttention {
  Attention attention;
  spw_operand absorbed, query;
};

struct Index {
  spw_operand out, query, key, weights, query_norm, pool_norm, key_factor, key_bias, gates,
      pool_bias;
  Pages pages;
  Rotation rotation;
  uint64_t pool, budget;
  float epsilon;
  bool of_entries;  // `key` then only gives the size
  spw_operand candidates;
  uint64_t block;
  bool picks;

  // Of a token's whole pools, unless it takes them all.
  uint64_t pools_to_score(uint64_t token) const {
    const uint64_t pools = (*row_of<const int32_t>(pages.positions, token) + uint64_t{1}) / pool;
    return pools * pool > budget ? pools : 0;
  }
};

struct BlockIndex {
  spw_operand out, query, key, query_norm, key_norm;
  Pages pages;
  Rotation rotation;
  uint64_t block, blocks, local;
  float epsilon;
};

struct Compression {
  spw_operand values, gates, bias, norm, out;
  Pages pages;
  Entries entries;
  Rotation rotation;
  float epsilon;
};

// Attention takes at most this many tokens, and this many heads of one KV head, at a time.
inline constexpr uint64_t most_attending_tokens = 8;
inline constexpr uint64_t most_attending_heads = 8;

struct TopK {
  spw_operand values, indices, in;
  float scale;
};

struct Blend {
  spw_operand out, in, factor, gate, addend;
  uint64_t group;
  float epsilon, scale, cap;
};

struct Mix {
  spw_operand out, in, weights;
  bool accumulate;
};

// Each of the three operations has some of these.
struct Streams {
  spw_operand out, in, gates, bias, mixes, mix_bias, query, value;
  float scale, mix_scale, epsilon;
  uint64_t iterations;
};

struct DeltaNet;

// The bits of a token's result do not depend on the ranges that it is computed in.
struct Math {
  const char* name;
  void (*pack)(const Packing&, uint64_t token);
  void (*project)(const Projection&, Range tokens, Range rows);
  // Normalises and rotates a token's queries in place, and stores its keys and values.
  void (*store)(const Attention&, uint64_t token);
  void (*attend)(const Attention&, Range tokens, Range heads);
  void (*store_latent)(const LatentAttention&, uint64_t token);
  // The stages of `index`, each of which follows the last for all tokens.
  void (*store_index)(const Index&, uint64_t token);
  void (*close_pool)(const Index&, uint64_t token);
  void (*score_pools)(const Index&, uint64_t token, Range pools, float* scores);
  void (*store_block_key)(const BlockIndex&, uint64_t token);
  // Each head's scores lie `stride` after the last one's.
  void (*score_blocks)(const BlockIndex&, uint64_t token, Range blocks, float* scores,
                       uint64_t stride);
  void (*store_pool_inputs)(const Compression&, uint64_t token);
  void (*make_entry)(const Compression&, uint64_t token);
  void (*turn_entry_queries)(const Index&, uint64_t token);
  // Before and after `attend`.
  void (*store_compressed)(const Attention&, uint64_t token);
  void (*turn_back)(const Attention&, uint64_t token);
  void (*read_streams)(const Streams&, uint64_t token);
  void (*write_streams)(const Streams&, uint64_t token);
  void (*match_streams)(const Streams&, uint64_t token);
  void (*top_k)(const TopK&, uint64_t row);
  void (*blend)(const Blend&, uint64_t token);
  void (*mix)(const Mix&, uint64_t token);
  // Takes a head's memory through every segment. It leaves the states' inputs as they are.
  void (*recur)(const DeltaNet&, uint64_t head);
};

namespace portable {
extern const Math math;
}
namespace avx2 {
extern const Math math;
}
namespace avx512 {
extern const Math math;
}

}  // namespace cpu
