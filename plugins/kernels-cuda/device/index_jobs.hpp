// The kernels of sparse attention's indexer, as host code sees them.
#pragma once

#include "jobs.hpp"

namespace spw::cuda {

// A slot is up to three cached vectors: the key of the pool that ends there, the token's own key,
// and its gates.
struct IndexJob {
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
  int chosen_pools;
  int most_pools;  // whole ones of any token
  int vector_bytes;
  int slot_bytes;
  float epsilon;

  // Scratch, which `launch` lays out. The tokens take turns at the scores, which bounds them.
  uint16_t* half_queries;  // [tokens, heads, head_size]
  float* head_factors;     // [tokens, heads]: the query's scale times the head's weight
  float* scores;           // [turn_tokens, most_pools]
  int first_token;         // of the turn
  int turn_tokens;
};
uint64_t index_scratch_bytes(IndexJob job);
void launch(Launcher& launcher, IndexJob job, void* scratch);

}  // namespace spw::cuda
