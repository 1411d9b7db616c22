#pragma once

#include <filesystem>
#include <functional>
#include <string>

#include "spillway/posix.hpp"

namespace spillway {

// A file that no other process which uses this class touches meanwhile. It is created if need be.
class LockedFile {
 public:
  using Writer = std::function<void(std::string_view)>;

  // Waits for the lock.
  explicit LockedFile(const std::filesystem::path& path);
  ~LockedFile();

  // Says that the file is for `owner`, until the descriptor is closed or its process ends. Any
  // number may claim it for one owner. The descriptor is empty if another owner has a claim.
  spw::Descriptor claim(uint64_t owner) const;

  const std::filesystem::path& path() const { return path_; }
  uint64_t size() const;
  std::string read(uint64_t offset, uint64_t bytes) const;
  // Whole lines, from the start of a line, which are on the drive when it returns. If they do not
  // all fit, it fails and leaves no part of a line.
  void append_lines(std::string_view lines) const;
  // Puts what `write_all` writes in the file's place, all at once. This object keeps the old file.
  void replace(const std::function<void(const Writer&)>& write_all) const;

 private:
  std::filesystem::path path_;
  spw::Descriptor descriptor_;
};

}  // namespace spillway
