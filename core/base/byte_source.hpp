#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

namespace spillway {

// Blocking reads of a model's files, at any offset and into any memory.
class ByteSource {
 public:
  struct File {
    uint32_t shard = 0;
    uint64_t bytes = 0;
  };

  virtual ~ByteSource() = default;
  // Refuses a path that cannot be opened, naming it.
  virtual File open(const std::string& path) = 0;
  virtual void read(uint32_t shard, uint64_t offset, std::span<std::byte> out) = 0;
};

}  // namespace spillway
