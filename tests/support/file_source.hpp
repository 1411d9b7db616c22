#pragma once

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <vector>

#include "base/byte_source.hpp"
#include "base/error.hpp"

namespace spillway::test {

// Plain files, with a count of what is read.
class FileSource : public ByteSource {
 public:
  uint64_t slack_bytes = 0;  // of junk after each file, as on a raw drive
  uint64_t reads = 0;
  uint64_t bytes_read = 0;

  File open(const std::string& path) override {
    if (!std::filesystem::is_regular_file(path)) refuse("cannot open {}.", path);
    paths_.push_back(path);
    return {static_cast<uint32_t>(paths_.size() - 1),
            std::filesystem::file_size(path) + slack_bytes};
  }

  void read(uint32_t shard, uint64_t offset, std::span<std::byte> out) override {
    const std::string& path = paths_.at(shard);
    if (offset + out.size() > std::filesystem::file_size(path) + slack_bytes) {
      fail("a read passed the end of {}.", path);
    }
    ++reads;
    bytes_read += out.size();
    if (slack_bytes != 0) std::ranges::fill(out, std::byte{0xA5});
    std::ifstream(path, std::ios::binary)
        .seekg(static_cast<std::streamoff>(offset))
        .read(reinterpret_cast<char*>(out.data()), std::ssize(out));
  }

 private:
  std::vector<std::string> paths_;
};

}  // namespace spillway::test
