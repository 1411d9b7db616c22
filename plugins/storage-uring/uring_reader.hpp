#pragma once

#include <liburing.h>

#include <map>
#include <optional>

#include "copies.hpp"
#include "spillway/read_queue.hpp"

namespace spw::uring {

struct Settings {
  uint64_t piece_bytes = 0;
  uint64_t depth = 0;  // pieces at each drive
  uint64_t threads = 0;
  size_t drives = 0;
  Throttle throttle;
};

// Keeps each drive's queue full from within `submit` and `poll`. Its shards are CopiedShards.
class UringReader final : public Reader {
 public:
  // Throws SPW_UNSUPPORTED where the kernel refuses io_uring.
  UringReader(Host host, const Settings& settings);
  UringReader(const UringReader&) = delete;
  UringReader& operator=(const UringReader&) = delete;
  ~UringReader() override;

  void register_buffer(std::span<std::byte> buffer);
  void unregister_buffer(void* address);

  void submit(const spw_read& read, const Shard& shard) override;
  size_t poll(uint64_t timeout_ns, std::span<uint64_t> tags) override;
  void drain() noexcept override;

 private:
  struct Transfer {
    Piece piece;
    const Copy* copy = nullptr;
    uint64_t arrived = 0;
    uint64_t due_ns = 0;
    bool takes_cpu_time = false;
  };

  // Part of a registered buffer, no larger than the kernel takes at once.
  struct Segment {
    void* buffer;
    uint64_t bytes;
    uint64_t served = 0;
    std::optional<unsigned> index;  // in the kernel's table
  };

  // Counts a read into its segment, if it has one, and registers that once it pays.
  const Segment* serve(std::byte* destination, uint64_t bytes);
  bool set_fixed(unsigned index, iovec range);
  void start_pieces();
  void prepare(Transfer& transfer);
  bool wake_worker();
  void reap();
  // Returns when the next of those that remain is due.
  uint64_t finish_due_pieces();

  Host host_;
  Settings settings_;
  io_uring ring_{};
  ReadQueue queue_;
  std::vector<Drive> drives_;
  std::vector<Transfer> transfers_;
  std::vector<Transfer*> unused_;
  std::vector<Transfer*> arrived_;
  uint64_t in_kernel_ = 0;
  uint64_t for_workers_ = 0;  // of those, the reads that take CPU time
  uint64_t woken_ = 0;        // workers for them, as far as can be known
  uint64_t next_waking_ns_ = 0;
  std::map<std::byte*, Segment> segments_;
  std::vector<unsigned> free_indices_;
  uint64_t fixed_bytes_ = 0;
  bool fixing_failed_ = false;
};

}  // namespace spw::uring
