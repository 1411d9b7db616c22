// Drives a storage plugin's C table directly, and checks what arrives.
#pragma once

#include <algorithm>
#include <cstring>
#include <fstream>
#include <list>
#include <string>
#include <vector>

#include "base/units.hpp"
#include "conformance/storage_suite.hpp"
#include "plugin/pages.hpp"
#include "spillway/storage.h"

namespace spillway::conformance {

// A file in which no two words are alike, and unlike those of a file with another seed.
struct PatternFile {
  std::string_view name;
  uint64_t bytes;
  uint64_t seed;

  std::string content(uint64_t offset, uint64_t count) const {
    std::vector<uint64_t> words(count / 8 + 2);
    for (size_t i = 0; i < words.size(); ++i) {
      words[i] = ((seed << 48) + offset / 8 + i) * 0x9e37'79b9'7f4a'7c15;
    }
    return {reinterpret_cast<const char*>(words.data()) + offset % 8, count};
  }

  // Leaves a hole before `from`.
  void write(const std::filesystem::path& folder, uint64_t from = 0) const {
    std::ofstream file(folder / name, std::ios::binary);
    file.seekp(static_cast<std::streamoff>(from)) << content(from, bytes - from);
    if (!file.flush()) fail("cannot write {}.", (folder / name).string());
  }

  // Throws unless `data` holds the file's bytes, as far as the file reaches.
  void require_at(const std::byte* data, uint64_t offset, uint64_t count) const {
    const std::string expected = content(offset, std::min(count, bytes - offset));
    if (std::memcmp(expected.data(), data, expected.size()) == 0) return;
    const auto wrong =
        std::mismatch(expected.begin(), expected.end(), reinterpret_cast<const char*>(data)).first;
    fail("a read of {} bytes at {} of {} is wrong from its byte {} on.", count, offset, name,
         wrong - expected.begin());
  }
};

class StorageSession {
 public:
  explicit StorageSession(const StorageSubject& subject)
      : folder_(subject.folder),
        instance_(subject.create()),
        plugin_(*instance_),
        table_(plugin_.table<spw_storage>(SPW_STORAGE_INTERFACE)) {}

  spw_shard open(const PatternFile& file) {
    spw_shard shard{sizeof(spw_shard)};
    open(file, &shard);
    return shard;
  }

  void open(const PatternFile& file, spw_shard* shard) {
    plugin_.call(table_.open, (folder_ / file.name).c_str(), shard);
  }

  // Fresh, untouched and registered pages.
  std::byte* buffer(uint64_t bytes) {
    const Pages& pages = buffers_.emplace_back(bytes);
    register_buffer(pages.data(), pages.size(), SPW_MEMORY_HOST);
    return pages.data();
  }

  void release(std::byte* buffer) {
    unregister_buffer(buffer);
    buffers_.remove_if([&](const Pages& pages) { return pages.data() == buffer; });
  }

  void register_buffer(void* address, uint64_t bytes, int32_t memory) {
    plugin_.call(table_.register_buffer, address, bytes, memory);
  }

  void unregister_buffer(void* address) { table_.unregister_buffer(plugin_.self(), address); }

  // Its tag is the next of 0, 1, 2 and so on, with high bits set.
  spw_read make_read(const spw_shard& shard, uint64_t offset, uint64_t bytes, void* destination) {
    return {sizeof(spw_read), shard.id,        offset,      spw::round_up(bytes, shard.alignment),
            destination,      SPW_MEMORY_HOST, next_tag_++, nullptr};
  }

  void submit(std::span<const spw_read> reads) {
    // The reads are only borrowed, so the plugin gets copies that do not last.
    const std::vector<spw_read> borrowed(reads.begin(), reads.end());
    std::vector<const spw_read*> list(borrowed.size());
    std::ranges::transform(borrowed, list.begin(), [](const spw_read& read) { return &read; });
    plugin_.call(table_.submit, list.data(), list.size());
  }

  std::vector<uint64_t> poll(uint64_t timeout_ns, size_t capacity = 16) {
    std::vector<uint64_t> tags(capacity);
    size_t count = 0;
    plugin_.call(table_.poll, timeout_ns, tags.data(), capacity, &count);
    if (count > capacity) fail("poll reported {} tags with room for {}.", count, capacity);
    tags.resize(count);
    return tags;
  }

  // Polls until each of `reads` is reported. Throws at any other tag, or when nothing happens.
  void await(std::span<const spw_read> reads, size_t capacity = 16) {
    constexpr double timeout_seconds = 60;
    std::vector<spw_read> open(reads.begin(), reads.end());
    for (const uint64_t start = now_ns(); !open.empty();) {
      for (const uint64_t tag : poll(10'000'000, capacity)) {
        if (std::erase_if(open, [&](const spw_read& read) { return read.tag == tag; }) == 0) {
          throw std::runtime_error(
              fmt::format("poll reported {:#x}, which is not outstanding.", tag));
        }
      }
      if (seconds_since(start) > timeout_seconds) {
        throw std::runtime_error(fmt::format("{} reads were never reported.", open.size()));
      }
    }
  }

  // One read, from start to end.
  void read(const spw_shard& shard, uint64_t offset, uint64_t bytes, void* destination) {
    const spw_read one = make_read(shard, offset, bytes, destination);
    submit({&one, 1});
    await({&one, 1});
  }

  void drain() { table_.drain(plugin_.self()); }

  // Destroys the instance, and keeps the buffers.
  void destroy_instance() { instance_.reset(); }

 private:
  std::filesystem::path folder_;
  std::list<Pages> buffers_;  // outlive the instance
  std::optional<Plugin> instance_;
  const Plugin& plugin_;
  const spw_storage& table_;
  uint64_t next_tag_ = 0xfedc'0000'0000'0000;
};

}  // namespace spillway::conformance
