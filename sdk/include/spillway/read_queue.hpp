// The bookkeeping of a storage plugin: reads are cut into pieces, and end with their last piece.
#pragma once

#include <algorithm>
#include <atomic>
#include <list>
#include <memory_resource>
#include <optional>

#include "spillway/storage.hpp"

namespace spw {

// Not thread-safe. Once it has seen its longest backlog it allocates no more.
class ReadQueue {
  struct Entry {
    spw_read read;  // clipped to the shard's end
    const Shard* shard;
    uint64_t taken = 0;
    uint64_t arrived = 0;
  };
  using Entries = std::pmr::list<Entry>;

 public:
  // Ends at the shard's end at the latest. Its destination has room up to the next alignment.
  struct Piece {
    const Shard* shard = nullptr;
    uint64_t offset = 0;
    uint64_t bytes = 0;
    std::byte* destination = nullptr;
    int32_t memory = SPW_MEMORY_HOST;
    Entries::iterator entry;
  };

  void add(spw_read read, const Shard& shard) {
    read.bytes = std::min(read.bytes, shard.bytes - std::min(shard.bytes, read.offset));
    const auto entry = waiting_.insert(waiting_.end(), {read, &shard});
    if (read.bytes == 0) complete(waiting_, entry);
  }

  bool has_piece() const { return !waiting_.empty() && !failure_; }
  bool has_news() const { return !finished_.empty() || failure_; }
  bool failed() const { return failure_.has_value(); }

  // All that is left of the oldest read. Needs `has_piece()`.
  Piece peek() {
    const Entry& entry = waiting_.front();
    return {entry.shard,
            entry.read.offset + entry.taken,
            entry.read.bytes - entry.taken,
            static_cast<std::byte*>(entry.read.destination) + entry.taken,
            entry.read.memory,
            waiting_.begin()};
  }

  Piece take(uint64_t most_bytes) {
    Piece piece = peek();
    if (piece.bytes <= most_bytes) started_.splice(started_.end(), waiting_, piece.entry);
    piece.bytes = std::min(piece.bytes, most_bytes);
    piece.entry->taken += piece.bytes;
    return piece;
  }

  void finish(const Piece& piece) {
    piece.entry->arrived += piece.bytes;
    if (piece.entry->arrived == piece.entry->read.bytes) complete(started_, piece.entry);
  }

  // No more pieces are handed out, and `collect` throws the first failure, until `clear`.
  void fail(const Failure& failure) {
    if (!failure_) failure_ = failure;
  }

  size_t collect(std::span<uint64_t> tags) {
    if (failure_) throw Failure(*failure_);
    size_t count = 0;
    for (; count < tags.size() && !finished_.empty(); finished_.pop_front()) {
      tags[count++] = finished_.front().read.tag;
    }
    return count;
  }

  // Hands out no more of the reads so far. Their pieces may still finish.
  void abandon() { started_.splice(started_.end(), waiting_); }

  // Only when no piece is under way.
  void clear() {
    waiting_.clear();
    started_.clear();
    finished_.clear();
    failure_.reset();
  }

 private:
  void complete(Entries& from, Entries::iterator entry) {
    if (entry->read.done_flag != nullptr) {
      std::atomic_ref(*entry->read.done_flag).store(1, std::memory_order_release);
    }
    finished_.splice(finished_.end(), from, entry);
  }

  std::pmr::unsynchronized_pool_resource nodes_;
  Entries waiting_{&nodes_};
  Entries started_{&nodes_};
  Entries finished_{&nodes_};
  std::optional<Failure> failure_;
};

using Piece = ReadQueue::Piece;

// A poll may return early with nothing, so a time-out is capped and a deadline never overflows.
constexpr uint64_t capped_wait_ns(uint64_t timeout_ns) {
  return std::min<uint64_t>(timeout_ns, 3'600'000'000'000);
}

}  // namespace spw
