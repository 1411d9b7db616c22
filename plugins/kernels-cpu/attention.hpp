// `attention` and `latent_attention`, shared among the threads.
#pragma once

#include "pool.hpp"

namespace cpu {

// From the operation's cache and the three operands that follow it.
Pages pages_of(const spw_operation& operation, size_t cache, uint64_t slot_bytes);
Rotation rotation_of(const spw_operation& operation, size_t frequencies);

void run_attention(const Math& math, Pool& pool, const spw_operation& operation);

uint64_t latent_scratch_bytes(const spw_operation& operation);
void run_latent_attention(const Math& math, Pool& pool, const spw_operation& operation,
                          void* scratch);

}  // namespace cpu
