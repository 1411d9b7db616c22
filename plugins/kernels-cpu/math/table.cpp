#include "functions.hpp"

namespace cpu::ISA {

constinit const Math math{ISA_NAME,
                          pack,
                          project,
                          store,
                          attend,
                          store_latent,
                          store_index,
                          close_pool,
                          score_pools,
                          store_block_key,
                          score_blocks,
                          store_pool_inputs,
                          make_entry,
                          turn_entry_queries,
                          store_compressed,
                          turn_back,
                          read_streams,
                          write_streams,
                          match_streams,
                          top_k,
                          blend,
                          mix,
                          recur};

}  // namespace cpu::ISA
