// The kernels of sparse attention's indexers and of compressed keys, as host code sees them.
#pragma once

#include "jobs.hpp"

namespace spw::cuda {

// All three score a token's pools of positions, and list the best.
enum class IndexKind {
  // A slot is up to three cached vectors: the key of the pool that ends there, the token's own
  // key, and its gates.
  pools,
  // A slot is the token's key, and a pool is a block. Each head has scores and a list of its own.
  blocks,
  // `compress` has stored the pools' keys, and a list holds their numbers.
  entries
};

// The blocks of entries that an indexer picks for later ones, or is held to.
struct Candidates {
  Rows<int32_t> rows;
  int count;  // 0 without any
  int block;
  bool picked_here;
};

struct IndexJob {
  SPW_INLINE int lists() const { return kind == IndexKind::blocks ? heads : 1; }
  // Whether a pool's key is made here, from those of several tokens.
  SPW_INLINE bool merges_keys() const { return kind == IndexKind::pools && pool > 1; }
  // The pools that a path of that length chooses from.
  SPW_INLINE int scored_pools(int length) const {
    if (kind != IndexKind::blocks) return length / pool;
    const int blocks = (length + pool - 1) / pool;
    return blocks > local_pools ? blocks - local_pools : 0;
  }

  IndexKind kind;
  Rows<int32_t> out;
  Rows<const float> query;
  Rows<const float> key;
  Rows<const float> weights;
  Rows<const float> gates;
  Rows<char> pages;
  Rows<const int32_t> positions;
  Rows<const spw_segment> segments;
  const int32_t* tables;
  const float* query_norm;
  const float* pool_norm;
  const float* key_factor;
  const float* key_bias;
  const float* pool_bias;
  Rotary rotary;
  int tokens;
  int segment_count;
  int heads;
  int head_size;
  int pool;
  int chosen_pools;  // of the scored ones
  int local_pools;   // the last blocks, which are always listed
  int list_size;
  int slot_bound;
  int vector_bytes;
  int slot_bytes;
  float epsilon;
  Candidates candidates;

  // Scratch, which `launch` lays out. The tokens take turns at the scores, which bounds them.
  uint16_t* half_queries;  // [tokens, heads, head_size]
  float* head_factors;     // [tokens, heads]: the query's scale times the head's weight
  float* scores;           // [turn_tokens, lists(), most_pools]
  int most_pools;          // scored ones of any token
  int first_token;         // of the turn
  int turn_tokens;
};
uint64_t scratch_bytes(const Gpu& gpu, IndexJob job);
void launch(Launcher& launcher, IndexJob job, void* scratch);

// A slot is two cached vectors: the token's values and its gates.
struct CompressJob {
  Rows<float> values;
  Rows<float> gates;
  Rows<float> out;  // may be null
  Rows<char> pages;
  Rows<const int32_t> positions;
  Rows<const spw_segment> segments;
  const int32_t* tables;
  EntryCache entries;
  const float* bias;
  const float* norm;
  Rotary rotary;
  int tokens;
  int segment_count;
  int size;   // of an entry
  int width;  // of values and gates: twice the size where pools overlap
  int slot_bytes;
  float epsilon;
};
void launch(Launcher& launcher, const CompressJob& job);

}  // namespace spw::cuda
