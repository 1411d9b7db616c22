#include "plugin/storage.hpp"

#include <array>
#include <bit>
#include <cstring>
#include <thread>

#include "base/units.hpp"

namespace spillway {

namespace {

constexpr uint64_t bounce_bytes = 2 * MiB;
constexpr uint64_t blocking_tag = uint64_t{1} << 63;
constexpr uint64_t blocking_poll_ns = 100'000'000;

}  // namespace

Storage::Storage(const Plugin& plugin)
    : plugin_(plugin),
      table_(plugin.table<spw_storage>(SPW_STORAGE_INTERFACE)),
      bounce_(bounce_bytes) {}

Storage::~Storage() {
  drain();
  if (!paths_.empty()) unregister_buffer(bounce_.data());
}

ByteSource::File Storage::open(const std::string& path) {
  const auto lock = lock_ahead_of_polling();
  spw_shard opened{};
  opened.size = sizeof opened;
  plugin_.call(table_.open, path.c_str(), &opened);
  if (!std::has_single_bit(opened.alignment) || opened.alignment > page_bytes) {
    fail("{} asks for an alignment of {}, which is no power of two up to {}.", plugin_.name(),
         opened.alignment, page_bytes);
  }
  if (shards_.empty()) {
    plugin_.call(table_.register_buffer, bounce_.data(), bounce_.size(), SPW_MEMORY_HOST);
  }
  shards_.push_back(opened);
  paths_.push_back(path);
  return {static_cast<uint32_t>(shards_.size() - 1), opened.bytes};
}

void Storage::imagine_shards(size_t count) {
  shards_.assign(count, {.size = sizeof(spw_shard), .id = UINT32_MAX, .alignment = page_bytes});
}

Extent Storage::aligned(const Extent& wanted) const {
  const uint64_t alignment = shard(wanted.shard).alignment;
  const uint64_t start = wanted.offset / alignment * alignment;
  return {wanted.shard, start, spw::round_up(wanted.offset + wanted.bytes, alignment) - start};
}

void Storage::read(uint32_t shard, uint64_t offset, std::span<std::byte> out) {
  const Extent extent{shard, offset, out.size()};
  std::byte* const destination = out.data();
  gather({&extent, 1}, {&destination, 1});
}

void Storage::gather(std::span<const Extent> extents, std::span<std::byte* const> destinations) {
  struct Piece {
    std::byte* destination;
    const std::byte* source;
    uint64_t bytes;
  };
  std::vector<Piece> pieces;
  uint64_t used = 0;
  const auto flush = [&] {
    for (size_t finished = 0; finished < pieces.size();) finished += poll_locked(blocking_poll_ns);
    for (const Piece& piece : pieces) std::memcpy(piece.destination, piece.source, piece.bytes);
    pieces.clear();
    used = 0;
  };

  const auto lock = lock_ahead_of_polling();
  for (size_t i = 0; i < extents.size(); ++i) {
    for (uint64_t done = 0; done < extents[i].bytes; done += pieces.back().bytes) {
      const Extent wanted{extents[i].shard, extents[i].offset + done,
                          std::min(extents[i].bytes - done, bounce_bytes / 2)};
      const Extent around = aligned(wanted);
      if (used + around.bytes > bounce_bytes) flush();
      std::byte* landing = bounce_.data() + used;
      submit_locked(around, landing, blocking_tag + pieces.size(), SPW_MEMORY_HOST);
      pieces.push_back(
          {destinations[i] + done, landing + (wanted.offset - around.offset), wanted.bytes});
      used += spw::round_up(around.bytes, page_bytes);
    }
  }
  flush();
}

void Storage::read_in_place(std::span<const Extent> extents,
                            std::span<std::byte* const> destinations) {
  const auto lock = lock_ahead_of_polling();
  for (size_t i = 0; i < extents.size(); ++i) {
    submit_locked(extents[i], destinations[i], blocking_tag + i, SPW_MEMORY_HOST);
  }
  for (size_t finished = 0; finished < extents.size();) finished += poll_locked(blocking_poll_ns);
}

void Storage::register_buffer(void* address, uint64_t bytes, int32_t memory) {
  const std::lock_guard lock(mutex_);
  plugin_.call(table_.register_buffer, address, bytes, memory);
}

void Storage::unregister_buffer(void* address) {
  const std::lock_guard lock(mutex_);
  table_.unregister_buffer(plugin_.self(), address);
}

void Storage::submit(const Extent& extent, void* destination, uint64_t tag, int32_t memory) {
  const auto lock = lock_ahead_of_polling();
  submit_locked(extent, destination, tag, memory);
}

void Storage::poll(uint64_t timeout_ns, std::vector<uint64_t>& tags) {
  while (waiting_ > 0) std::this_thread::yield();
  const std::lock_guard lock(mutex_);
  if (failure_) throw Failure(*failure_);
  poll_locked(streamed_tags_.empty() ? timeout_ns : 0);
  tags.insert(tags.end(), streamed_tags_.begin(), streamed_tags_.end());
  streamed_tags_.clear();
}

void Storage::drain() {
  const std::lock_guard lock(mutex_);
  table_.drain(plugin_.self());
  streamed_tags_.clear();
  failure_.reset();
}

// A mutex is not fair: a thread that polls in a loop would keep it.
std::unique_lock<std::mutex> Storage::lock_ahead_of_polling() {
  ++waiting_;
  std::unique_lock lock(mutex_);
  --waiting_;
  return lock;
}

void Storage::submit_locked(const Extent& extent, void* destination, uint64_t tag, int32_t memory) {
  const spw_read read{sizeof(spw_read),
                      shard(extent.shard).id,
                      extent.offset,
                      extent.bytes,
                      destination,
                      memory,
                      tag,
                      nullptr};
  const spw_read* const list = &read;
  try {
    plugin_.call(table_.submit, &list, size_t{1});
  } catch (const Failure& failure) {
    table_.drain(plugin_.self());
    failure_ = failure;
    throw;
  }
}

size_t Storage::poll_locked(uint64_t timeout_ns) {
  std::array<uint64_t, 64> tags{};
  size_t count = 0;
  try {
    plugin_.call(table_.poll, timeout_ns, tags.data(), tags.size(), &count);
  } catch (const Failure& failure) {
    table_.drain(plugin_.self());
    failure_ = failure;
    throw;
  }
  size_t blocking = 0;
  for (const uint64_t tag : std::span(tags).first(count)) {
    if (tag >= blocking_tag) {
      ++blocking;
    } else {
      streamed_tags_.push_back(tag);
    }
  }
  return blocking;
}

}  // namespace spillway
