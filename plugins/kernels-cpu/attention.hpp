// `attention`, `latent_attention` and `compressed_attention`, shared among the threads.
#pragma once

#include "pool.hpp"

namespace cpu {

// From the operation's cache and the three operands that follow it.
Pages pages_of(const spw_operation& operation, size_t cache, uint64_t slot_bytes);
Rotation rotation_of(const spw_operation& operation, size_t frequencies);
// From that cache and the tables that follow it, for the tokens of `pages`.
Entries entries_of(const spw_operation& operation, const Pages& pages, size_t cache, uint64_t size);

void run_attention(const Math& math, Pool& pool, const spw_operation& operation);
void run_compressed_attention(const Math& math, Pool& pool, const spw_operation& operation);
void run_compress(const Math& math, Pool& pool, const spw_operation& operation);

uint64_t latent_scratch_bytes(const spw_operation& operation);
void run_latent_attention(const Math& math, Pool& pool, const spw_operation& operation,
                          void* scratch);

}  // namespace cpu
