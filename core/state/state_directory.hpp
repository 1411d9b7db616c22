// Pages of cached state on a drive, one to a file. The folders are the only index, so processes
// that share them see each other's pages at once, and one that is killed leaves nothing to repair.
#pragma once

#include "base/runtime_options.hpp"
#include "spillway/posix.hpp"
#include "state/page_key.hpp"

namespace spillway {

// Any thread may call any function, but only one at a time `write`.
class StateDirectory {
 public:
  using Time = std::filesystem::file_time_type;

  // Refuses a place that it cannot write to, or keep from other users.
  explicit StateDirectory(const CacheDirectory& options);

  bool contains(const PageKey& key) const;
  bool contains_sibling(const PageKey& key) const;
  // Where there are very many, only some. Files with a damaged header are removed.
  std::vector<PageKey> siblings(const PageKey& key) const;
  // As `read_page_file`. A file that does not fit is removed.
  std::optional<uint32_t> read(const PageKey& key, std::span<std::byte> page) const;

  // The pages that were used longest ago make way. Throws if the drive does not take it.
  void write(const PageKey& key, uint32_t logged, std::span<const std::byte> page, Time used);
  void touch(const PageKey& key, Time used) const;
  void remove(const PageKey& key) const;

 private:
  std::filesystem::path folder_of(const PageKey& key) const;
  std::filesystem::path file_of(const PageKey& key) const;
  // The file that says how many bytes the pages take at most. Its lock guards the cap.
  spw::Descriptor lock_ledger() const;
  void reserve(const spw::Descriptor& ledger, uint64_t bytes);
  // Returns what the others take.
  uint64_t remove_oldest_beyond(uint64_t bytes) const;

  std::filesystem::path root_;
  uint64_t most_bytes_;
  bool counted_ = false;
};

}  // namespace spillway
