// Every read of a model. It alone calls the storage plugin, from a thread of its own.
#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <list>
#include <map>
#include <thread>

#include "base/byte_source.hpp"
#include "base/timeline.hpp"
#include "memory/device_budget.hpp"
#include "spillway/storage.h"

namespace spillway {

// Bytes of a shard. Shards are numbered in the order in which they were opened.
struct Extent {
  uint32_t shard = 0;
  uint64_t offset = 0;
  uint64_t bytes = 0;
};

// A plugin serves in order, so all but needed reads reach it in pieces, a few at a time.
enum class Priority { needed, predicted, background };

class ReadBuffer;

// Reads that succeed or fail together.
struct ReadJob {
  struct Read {
    Extent extent;  // aligned
    std::byte* destination = nullptr;
  };
  std::vector<Read> reads;
  Priority priority = Priority::needed;
  int32_t memory = SPW_MEMORY_HOST;
  std::shared_ptr<ReadBuffer> buffer;  // kept for as long as the plugin may write to it
  std::function<bool()> may_start;     // asked from the queue's thread until it says yes
  std::shared_ptr<std::atomic<uint64_t>> counter;  // if any, of the bytes that land
  std::string label;                               // in the timeline
};

// Once the files are open, any thread may call any function.
class DriveQueue : public ByteSource {
  struct Job;

 public:
  using Ticket = std::shared_ptr<Job>;

  // A wait fails once the oldest read has gone unanswered for `timeout_seconds`.
  explicit DriveQueue(const Plugin& plugin, double timeout_seconds = 60,
                      Timeline* timeline = nullptr);
  ~DriveQueue() override;

  File open(const std::string& path) override;
  // In place of `open`, for shards that are only planned for and never read.
  void imagine_shards(size_t count);
  // Reads the same files through another plugin, unless their paths now name others. Only while no
  // read is outstanding. Alignments may change.
  void switch_to(const Plugin& plugin);
  Timeline* timeline() const { return timeline_; }
  const Plugin& plugin() const { return plugin_; }
  const spw_shard& shard(uint32_t index) const { return shards_.at(index); }
  const std::vector<std::string>& paths() const { return paths_; }
  // The smallest extent around `wanted` that the plugin can read.
  Extent aligned(const Extent& wanted) const;
  void register_buffer(void* address, uint64_t bytes, int32_t memory);
  void unregister_buffer(void* address);

  Ticket submit(ReadJob reads);
  // What is left of the job goes to the end of that priority's line. A needed one keeps its place.
  void prioritize(const Ticket& ticket, Priority priority);
  // Runs once the bytes are in place, here or on the queue's thread, and before the job is done.
  void then(const Ticket& ticket, std::function<void()> next);
  // Fails a job that is not done. Its pieces in flight still land.
  void cancel(const Ticket& ticket);
  // Throws the job's failure.
  void wait(const Ticket& ticket);
  // Until no cancelled piece is in flight, but for those that are given up on.
  void wait_for_cancelled();
  static bool done(const Ticket& ticket) { return ticket->done; }
  static bool failed(const Ticket& ticket) { return ticket->done && ticket->failure; }
  // Nothing more will be written to its destinations.
  static bool quiet(const Ticket& ticket) { return ticket->done && ticket->in_flight == 0; }
  uint64_t bytes_read() const { return bytes_read_; }

  // Blocking reads, at any offset and into any memory.
  void read(uint32_t shard, uint64_t offset, std::span<std::byte> out) override;
  void gather(std::span<const ReadJob::Read> reads);

 private:
  using Lock = std::unique_lock<std::mutex>;
  struct Job : ReadJob {
    size_t next_read = 0;
    std::atomic<uint32_t> in_flight = 0;
    std::atomic<bool> done = false;
    bool continuing = false;
    std::exception_ptr failure;
    std::function<void()> next;
    std::optional<std::list<Ticket>::iterator> place;  // in its priority's line
  };
  struct Piece {
    Ticket job;
    spw_read read;
    bool capped = false;
    uint64_t start_ns = 0;
  };

  spw_shard open_in(const Plugin& plugin, const std::string& path) const;
  Lock lock_plugin();
  void serve();
  void take_pieces(std::vector<const spw_read*>& reads);
  void land(uint64_t tag, Lock& lock);
  void finish(Job& job, const std::exception_ptr& failure);
  void fail_all(Lock& lock);
  void leave_line(Job& job);
  // False if the time ran out, and the pieces in flight were given up on.
  bool wait_until(Lock& lock, const std::function<bool()>& over);

  Plugin plugin_;
  const spw_storage* table_;
  uint64_t timeout_ns_;
  Timeline* timeline_;
  std::vector<spw_shard> shards_;
  std::vector<std::string> paths_;
  std::vector<std::string> stamps_;
  std::map<void*, std::pair<uint64_t, int32_t>> buffers_;
  std::mutex plugin_mutex_;
  std::atomic<int> plugin_waiters_ = 0;
  std::mutex bounce_mutex_;
  std::shared_ptr<ReadBuffer> bounce_;

  std::mutex mutex_;
  std::condition_variable work_;
  std::condition_variable progressed_;
  std::array<std::list<Ticket>, 3> lines_;
  std::map<uint64_t, Piece> in_flight_;  // by tag, so the oldest is first
  std::map<uint64_t, Piece> given_up_;
  uint64_t next_tag_ = 0;
  uint64_t progress_ns_ = 0;  // when the oldest piece last landed
  uint64_t landed_ns_ = 0;
  std::atomic<uint64_t> bytes_read_ = 0;
  bool stopping_ = false;
  std::thread thread_;
};

// RAM that reads may land in, and that copies to a device may start from.
class ReadBuffer : public Pages {
 public:
  ReadBuffer(DriveQueue& drive, uint64_t bytes, PageSource source = {})
      : Pages(bytes, std::move(source)), drive_(drive) {
    drive.register_buffer(data(), size(), SPW_MEMORY_HOST);
  }
  ~ReadBuffer() { drive_.unregister_buffer(data()); }

  // Many times faster once the pages have been written to. Any thread.
  void pin_once(Devices devices) {
    if (!filling) std::call_once(pinned_, [&] { pin_for_all(*this, devices); });
  }
  // Puts pinning off. Copies work meanwhile, more slowly.
  std::atomic<bool> filling = false;

 private:
  DriveQueue& drive_;
  std::once_flag pinned_;
};

}  // namespace spillway
