#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>

#include "base/whole_file.hpp"

namespace spillway {

// A large file that several threads write at once. It takes its name only when it is committed.
class OutputFile {
 public:
  // Refuses a folder that cannot be written to or that lacks the room.
  OutputFile(const std::filesystem::path& path, uint64_t bytes);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  void write(uint64_t offset, std::span<const std::byte> bytes);
  void commit();

 private:
  bool write_through_mapping(uint64_t offset, std::span<const std::byte> bytes);

  WholeFile file_;
  uint64_t bytes_;
  std::byte* mapping_ = nullptr;
};

}  // namespace spillway
