// spw.storage/1 with exceptions, shared between a streaming thread and blocking readers.
#pragma once

#include <atomic>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/byte_source.hpp"
#include "plugin/pages.hpp"
#include "plugin/plugin.hpp"
#include "spillway/storage.h"

namespace spillway {

// Bytes of a shard. Shards are numbered in the order in which they were opened.
struct Extent {
  uint32_t shard = 0;
  uint64_t offset = 0;
  uint64_t bytes = 0;
};

class Storage : public ByteSource {
 public:
  explicit Storage(const Plugin& plugin);
  ~Storage() override;

  const Plugin& plugin() const { return plugin_; }
  const spw_storage& table() const { return table_; }

  File open(const std::string& path) override;
  // In place of `open`, for shards that are only planned for and never read.
  void imagine_shards(size_t count);
  const spw_shard& shard(uint32_t index) const { return shards_.at(index); }
  const std::vector<std::string>& paths() const { return paths_; }
  // The smallest extent around `wanted` that the plugin can read.
  Extent aligned(const Extent& wanted) const;

  // Blocking reads. Any thread may call them at any time.
  void read(uint32_t shard, uint64_t offset, std::span<std::byte> out) override;
  void gather(std::span<const Extent> extents, std::span<std::byte* const> destinations);
  // Without a copy: the extents are aligned, and the destinations lie in registered buffers.
  void read_in_place(std::span<const Extent> extents, std::span<std::byte* const> destinations);

  // Streaming, for one user at a time. Extents and destinations are aligned; tags are below 2^63.
  void register_buffer(void* address, uint64_t bytes, int32_t memory = SPW_MEMORY_HOST);
  void unregister_buffer(void* address);
  void submit(const Extent& extent, void* destination, uint64_t tag,
              int32_t memory = SPW_MEMORY_HOST);
  // Appends the tags of finished reads, waiting up to `timeout_ns` for one.
  void poll(uint64_t timeout_ns, std::vector<uint64_t>& tags);
  void drain();

 private:
  std::unique_lock<std::mutex> lock_ahead_of_polling();
  void submit_locked(const Extent& extent, void* destination, uint64_t tag, int32_t memory);
  // Returns how many blocking reads finished, and keeps the tags of the others.
  size_t poll_locked(uint64_t timeout_ns);

  Plugin plugin_;
  const spw_storage& table_;
  std::vector<spw_shard> shards_;
  std::vector<std::string> paths_;
  Pages bounce_;

  std::mutex mutex_;
  std::atomic<int> waiting_ = 0;
  std::vector<uint64_t> streamed_tags_;
  std::optional<Failure> failure_;  // ended the streamed reads; reported until `drain`
};

// Keeps a buffer registered. No read into it may be outstanding when this ends.
class StorageRegistration {
 public:
  StorageRegistration(Storage& storage, void* address, uint64_t bytes,
                      int32_t memory = SPW_MEMORY_HOST)
      : storage_(storage), address_(address) {
    storage.register_buffer(address, bytes, memory);
  }
  StorageRegistration(const StorageRegistration&) = delete;
  StorageRegistration& operator=(const StorageRegistration&) = delete;
  ~StorageRegistration() { storage_.unregister_buffer(address_); }

 private:
  Storage& storage_;
  void* address_;
};

}  // namespace spillway
