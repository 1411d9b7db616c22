// Drives a storage plugin's C table directly, and checks what arrives.
#pragma once

#include <list>
#include <string>
#include <vector>

#include "conformance/storage_suite.hpp"
#include "plugin/pages.hpp"
#include "spillway/storage.h"

namespace spillway::conformance {

// A file in which no two words are alike, and unlike those of a file with another seed.
struct PatternFile {
  std::string_view name;
  uint64_t bytes;
  uint64_t seed;

  std::string content(uint64_t offset, uint64_t count) const;
  // Leaves a hole before `from`.
  void write(const std::filesystem::path& folder, uint64_t from = 0) const;
  // Throws unless `data` holds the file's bytes, as far as the file reaches.
  void require_at(const std::byte* data, uint64_t offset, uint64_t count) const;
};

class StorageSession {
 public:
  explicit StorageSession(const StorageSubject& subject);

  spw_shard open(const PatternFile& file);
  void open(const PatternFile& file, spw_shard* shard);

  // Fresh, untouched and registered pages.
  std::byte* buffer(uint64_t bytes);
  void release(std::byte* buffer);
  void register_buffer(void* address, uint64_t bytes, int32_t memory);
  void unregister_buffer(void* address) { table_.unregister_buffer(plugin_.self(), address); }

  // Its tag is the next of 0, 1, 2 and so on, with high bits set.
  spw_read make_read(const spw_shard& shard, uint64_t offset, uint64_t bytes, void* destination);
  void submit(std::span<const spw_read> reads);
  std::vector<uint64_t> poll(uint64_t timeout_ns, size_t capacity = 16);
  // Polls until each of `reads` is reported. Throws at any other tag, or when nothing happens.
  void await(std::span<const spw_read> reads, size_t capacity = 16);
  // One read, from start to end.
  void read(const spw_shard& shard, uint64_t offset, uint64_t bytes, void* destination);
  void drain() { table_.drain(plugin_.self()); }

  // Destroys the instance, and keeps the buffers.
  void destroy_instance();

 private:
  std::filesystem::path folder_;
  std::list<Pages> buffers_;  // outlive the instance
  std::optional<Plugin> instance_;
  const Plugin& plugin_;
  const spw_storage& table_;
  uint64_t next_tag_ = 0xfedc'0000'0000'0000;
};

}  // namespace spillway::conformance
