#pragma once

#include <functional>

#include "hub/cache.hpp"
#include "hub/repository.hpp"

namespace spillway {

// Makes the file's blob, going on from any part that is there, or waits for the process that is
// making it. `report` is told how many of its bytes have arrived.
void download_blob(Repository& repository, const RepositoryCache& cache, const RepositoryFile& file,
                   const std::function<void(uint64_t)>& report);

}  // namespace spillway
