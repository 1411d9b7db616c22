#include "functions.hpp"

namespace cpu::ISA {

constinit const Math math{ISA_NAME,    pack,         project,       store,
                          attend,      store_latent, store_index,   close_pool,
                          score_pools, read_streams, write_streams, match_streams,
                          top_k,       blend,        mix,           recur};

}  // namespace cpu::ISA
