// `index`, `index_entries` and `index_blocks`: each scores a token's past, and lists the best.
#pragma once

#include "pool.hpp"

namespace cpu {

uint64_t index_scratch_bytes(const spw_operation& operation);
void run_index(const Math& math, Pool& pool, const spw_operation& operation, void* scratch);
void run_entry_index(const Math& math, Pool& pool, const spw_operation& operation, void* scratch);

uint64_t block_index_scratch_bytes(const spw_operation& operation);
void run_block_index(const Math& math, Pool& pool, const spw_operation& operation, void* scratch);

}  // namespace cpu
