// Takes files out of the cache, and with them the blobs that nothing else in it uses.
#pragma once

#include "hub/inventory.hpp"

namespace spillway {

class Removal {
 public:
  // `files` are of the repository's snapshots, or among its unfinished blobs. Removes nothing yet.
  Removal(std::filesystem::path cache, const CachedRepository& repository,
          std::vector<std::filesystem::path> files);

  uint64_t bytes_to_free() const;

  // Refuses while one of the blobs is being downloaded. Returns the bytes freed.
  uint64_t carry_out() const;

 private:
  std::filesystem::path cache_;
  std::filesystem::path folder_;
  std::vector<std::filesystem::path> files_;
  bool has_unfinished_;
};

}  // namespace spillway
