// Reads extents in order with a deep queue, to measure a drive or to check what it holds.
#pragma once

#include <cstring>
#include <deque>

#include "memory/drive_queue.hpp"

namespace spillway {

class SequentialReader {
 public:
  using Visit = std::function<void(const Extent& chunk, const std::byte* data)>;

  SequentialReader(DriveQueue& drive, uint64_t buffer_bytes, Visit visit = {})
      : drive_(drive),
        chunk_bytes_(
            spw::round_up(std::clamp(buffer_bytes / depth, page_bytes, 4 * MiB), page_bytes)),
        buffer_(std::make_shared<ReadBuffer>(drive, depth * chunk_bytes_)),
        visit_(std::move(visit)) {
    std::memset(buffer_->data(), 0, buffer_->size());
  }

  // For as long as `go_on` says, and at least one chunk in all.
  void read(const Extent& wanted, const std::function<bool()>& go_on) {
    const uint64_t end = wanted.offset + wanted.bytes;
    for (uint64_t at = drive_.aligned(wanted).offset; at < end && (count_ == 0 || go_on());
         at += chunk_bytes_) {
      if (chunks_.size() == depth) take_oldest();
      const Extent extent{wanted.shard, at, std::min(chunk_bytes_, end - at)};
      std::byte* const data = buffer_->data() + count_++ % depth * chunk_bytes_;
      chunks_.emplace_back(
          extent, data,
          drive_.submit({.reads = {{drive_.aligned(extent), data}}, .buffer = buffer_}));
    }
  }
  // Returns the bytes of all reads so far.
  uint64_t finish() {
    while (!chunks_.empty()) take_oldest();
    return bytes_;
  }

 private:
  static constexpr size_t depth = 16;

  void take_oldest() {
    const auto& [extent, data, ticket] = chunks_.front();
    drive_.wait(ticket);
    if (visit_) visit_(extent, data);
    bytes_ += extent.bytes;
    chunks_.pop_front();
  }

  DriveQueue& drive_;
  uint64_t chunk_bytes_;
  std::shared_ptr<ReadBuffer> buffer_;
  Visit visit_;
  std::deque<std::tuple<Extent, std::byte*, DriveQueue::Ticket>> chunks_;
  uint64_t count_ = 0;
  uint64_t bytes_ = 0;
};

}  // namespace spillway
