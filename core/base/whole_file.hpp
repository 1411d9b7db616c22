#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string_view>

#include "spillway/posix.hpp"

namespace spillway {

// A file that appears whole or not at all. Until then, what lies at its path stays. A process that
// is killed leaves nothing behind, except on a file system without O_TMPFILE, such as NFS or FAT.
class WholeFile {
 public:
  // Refuses a folder that takes no file. A symbolic link stays, and its target is replaced.
  explicit WholeFile(std::filesystem::path path, mode_t mode = 0666);
  WholeFile(const WholeFile&) = delete;
  WholeFile& operator=(const WholeFile&) = delete;
  ~WholeFile();

  int descriptor() const { return file_.get(); }
  // Any thread.
  void write_at(uint64_t offset, std::span<const std::byte> bytes) const;
  void commit();
  // All of it, and commits.
  void write(std::string_view content);
  // Reports the failure of a call on the descriptor, from errno.
  void require(bool written) const;

 private:
  std::filesystem::path path_;
  std::filesystem::path target_;
  std::string draft_;
  spw::Descriptor file_;
  bool has_draft_name_ = false;
};

}  // namespace spillway
