#include "conformance/storage_session.hpp"

#include <algorithm>
#include <cstring>
#include <fstream>

#include "base/units.hpp"

namespace spillway::conformance {

std::string PatternFile::content(uint64_t offset, uint64_t count) const {
  std::vector<uint64_t> words(count / 8 + 2);
  for (size_t i = 0; i < words.size(); ++i) {
    words[i] = ((seed << 48) + offset / 8 + i) * 0x9e37'79b9'7f4a'7c15;
  }
  return {reinterpret_cast<const char*>(words.data()) + offset % 8, count};
}

void PatternFile::write(const std::filesystem::path& folder, uint64_t from) const {
  std::ofstream file(folder / name, std::ios::binary);
  file.seekp(static_cast<std::streamoff>(from)) << content(from, bytes - from);
  if (!file.flush()) fail("cannot write {}.", (folder / name).string());
}

void PatternFile::require_at(const std::byte* data, uint64_t offset, uint64_t count) const {
  const std::string expected = content(offset, std::min(count, bytes - offset));
  if (std::memcmp(expected.data(), data, expected.size()) == 0) return;
  const auto wrong =
      std::mismatch(expected.begin(), expected.end(), reinterpret_cast<const char*>(data)).first;
  fail("a read of {} bytes at {} of {} is wrong from its byte {} on.", count, offset, name,
       wrong - expected.begin());
}

StorageSession::StorageSession(const StorageSubject& subject)
    : folder_(subject.folder),
      instance_(subject.create()),
      plugin_(*instance_),
      table_(plugin_.table<spw_storage>(SPW_STORAGE_INTERFACE)) {}

spw_shard StorageSession::open(const PatternFile& file) {
  spw_shard shard{sizeof(spw_shard)};
  open(file, &shard);
  return shard;
}

void StorageSession::open(const PatternFile& file, spw_shard* shard) {
  plugin_.call(table_.open, (folder_ / file.name).c_str(), shard);
}

std::byte* StorageSession::buffer(uint64_t bytes) {
  const Pages& pages = buffers_.emplace_back(bytes);
  register_buffer(pages.data(), pages.size(), SPW_MEMORY_HOST);
  return pages.data();
}

void StorageSession::release(std::byte* buffer) {
  unregister_buffer(buffer);
  buffers_.remove_if([&](const Pages& pages) { return pages.data() == buffer; });
}

void StorageSession::register_buffer(void* address, uint64_t bytes, int32_t memory) {
  plugin_.call(table_.register_buffer, address, bytes, memory);
}

spw_read StorageSession::make_read(const spw_shard& shard, uint64_t offset, uint64_t bytes,
                                   void* destination) {
  return {sizeof(spw_read), shard.id,        offset,      spw::round_up(bytes, shard.alignment),
          destination,      SPW_MEMORY_HOST, next_tag_++, nullptr};
}

void StorageSession::submit(std::span<const spw_read> reads) {
  // The reads are only borrowed, so the plugin gets copies that do not last.
  const std::vector<spw_read> borrowed(reads.begin(), reads.end());
  std::vector<const spw_read*> list(borrowed.size());
  std::ranges::transform(borrowed, list.begin(), [](const spw_read& read) { return &read; });
  plugin_.call(table_.submit, list.data(), list.size());
}

std::vector<uint64_t> StorageSession::poll(uint64_t timeout_ns, size_t capacity) {
  std::vector<uint64_t> tags(capacity);
  size_t count = 0;
  plugin_.call(table_.poll, timeout_ns, tags.data(), capacity, &count);
  if (count > capacity) fail("poll reported {} tags with room for {}.", count, capacity);
  tags.resize(count);
  return tags;
}

void StorageSession::await(std::span<const spw_read> reads, size_t capacity) {
  constexpr double patience_seconds = 60;
  std::vector<spw_read> open(reads.begin(), reads.end());
  for (const uint64_t start = now_ns(); !open.empty();) {
    for (const uint64_t tag : poll(10'000'000, capacity)) {
      if (std::erase_if(open, [&](const spw_read& read) { return read.tag == tag; }) == 0) {
        throw std::runtime_error(
            fmt::format("poll reported {:#x}, which is not outstanding.", tag));
      }
    }
    if (seconds_since(start) > patience_seconds) {
      throw std::runtime_error(fmt::format("{} reads were never reported.", open.size()));
    }
  }
}

void StorageSession::read(const spw_shard& shard, uint64_t offset, uint64_t bytes,
                          void* destination) {
  const spw_read one = make_read(shard, offset, bytes, destination);
  submit({&one, 1});
  await({&one, 1});
}

void StorageSession::destroy_instance() { instance_.reset(); }

}  // namespace spillway::conformance
