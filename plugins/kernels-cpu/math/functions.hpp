// The members of this instruction set's Math.
#pragma once

#include "../math.hpp"

namespace cpu::ISA {

void pack(const Packing& job, uint64_t token);
void project(const Projection& job, Range tokens, Range rows);
void store(const Attention& job, uint64_t token);
void attend(const Attention& job, Range tokens, Range heads);
void store_latent(const LatentAttention& job, uint64_t token);
void store_index(const Index& job, uint64_t token);
void close_pool(const Index& job, uint64_t token);
void score_pools(const Index& job, uint64_t token, Range pools, float* scores);
void store_block_key(const BlockIndex& job, uint64_t token);
void score_blocks(const BlockIndex& job, uint64_t token, Range blocks, float* scores,
                  uint64_t stride);
void store_pool_inputs(const Compression& job, uint64_t token);
void make_entry(const Compression& job, uint64_t token);
void turn_entry_queries(const Index& job, uint64_t token);
void store_compressed(const Attention& job, uint64_t token);
void turn_back(const Attention& job, uint64_t token);
void read_streams(const Streams& job, uint64_t token);
void write_streams(const Streams& job, uint64_t token);
void match_streams(const Streams& job, uint64_t token);
void top_k(const TopK& job, uint64_t row);
void blend(const Blend& job, uint64_t token);
void mix(const Mix& job, uint64_t token);
void recur(const DeltaNet& job, uint64_t head);

}  // namespace cpu::ISA
