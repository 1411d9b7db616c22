// `index`: scores each token's pools, and lists the slots of the best.
#pragma once

#include "pool.hpp"

namespace cpu {

uint64_t index_scratch_bytes(const spw_operation& operation);
void run_index(const Math& math, Pool& pool, const spw_operation& operation, void* scratch);

}  // namespace cpu
