#pragma once

#include "hub/repository.hpp"

namespace spillway {

// Hands on a file from `first_byte` to its end, in order and on the caller's thread, so that what
// is on disk is always the file's start. A large one comes in pieces, over several connections.
// `tick` is called while waiting, with the number of bytes that have arrived ahead of their turn.
void read_in_parallel(Repository& repository, const RepositoryFile& file, uint64_t first_byte,
                      const Repository::Receiver& receive,
                      const std::function<void(uint64_t)>& tick);

}  // namespace spillway
