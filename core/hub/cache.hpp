// One repository's part of the cache, laid out as huggingface_hub lays it out:
//     models--OWNER--REPO/blobs/HASH             a file that is whole and verified
//                         blobs/HASH.incomplete  its start
//                         snapshots/COMMIT/PATH  a link to a blob
//                         refs/REVISION          a commit
//     .locks/models--OWNER--REPO/HASH.lock       held while that blob is written
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "hub/listing.hpp"

namespace spillway {

class RepositoryCache {
 public:
  RepositoryCache(std::filesystem::path root, std::string repository);

  const std::filesystem::path& folder() const { return folder_; }
  std::filesystem::path blob(const RepositoryFile& file) const;
  std::filesystem::path partial(const RepositoryFile& file) const;
  std::filesystem::path lock(const RepositoryFile& file) const;
  std::filesystem::path snapshot(const std::string& commit) const;

  bool has_blob(const RepositoryFile& file) const;
  bool has_in_snapshot(const std::string& commit, const RepositoryFile& file) const;
  uint64_t begun_bytes(const RepositoryFile& file) const;
  // What has yet to be downloaded.
  uint64_t missing_bytes(const std::string& commit, const RepositoryFile& file) const;

  // Makes the folders. Refuses a disk without the room.
  void prepare(uint64_t bytes) const;
  // Puts files whose blobs are there into the commit's snapshot, in order, and makes it the
  // revision's.
  void publish(const std::string& revision, const std::string& commit,
               const std::vector<RepositoryFile>& files) const;

  // Without hashes. The revision's own comes first. For main its earlier ones follow, the newest
  // first.
  std::vector<Listing> snapshots(const std::string& revision) const;

 private:
  std::string commit_of(const std::string& revision) const;

  std::filesystem::path root_;
  std::filesystem::path folder_;
};

// The text of a small file.
std::string read_cached_text(const std::filesystem::path& path);

// Both are sorted, and leave out what cannot be read. The second follows no link below the folder.
std::vector<std::filesystem::path> entries_of(const std::filesystem::path& folder);
std::vector<std::filesystem::path> files_below(const std::filesystem::path& folder);

}  // namespace spillway
