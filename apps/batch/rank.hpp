// This process's place among those that mpirun or srun started.
#pragma once

#include <cstddef>

#include "plugin/pipeline.hpp"

namespace spillway {

struct Rank {
  size_t index = 0;
  size_t count = 1;
  // Among the ranks on this machine.
  size_t local_index = 0;
  size_t local_count = 1;
};

// From the launcher's environment variables. No MPI library is involved.
Rank find_rank();

// Leaves this process one GPU and its share of the RAM. Call it before the engine starts.
void take_share_of_machine(const Rank& rank, Pipeline& pipeline);

}  // namespace spillway
