#pragma once

#include <filesystem>
#include <string_view>

#include "spillway/posix.hpp"

namespace spillway::nvme {

// A file that appears whole or not at all. Until then, what lies at its path stays.
class WholeFile {
 public:
  // Refuses a folder that takes no file.
  explicit WholeFile(std::filesystem::path path);

  void write(std::string_view content);

 private:
  std::filesystem::path path_;
  spw::Descriptor unnamed_;  // empty on a file system without O_TMPFILE, such as NFS or FAT
};

}  // namespace spillway::nvme
