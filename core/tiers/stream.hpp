#pragma once

#include <condition_variable>
#include <deque>
#include <exception>
#include <mutex>
#include <span>
#include <thread>
#include <utility>
#include <vector>

#include "base/timeline.hpp"
#include "tiers/prefetch_policy.hpp"
#include "tiers/ring.hpp"
#include "tiers/tile_store.hpp"

namespace spillway {

// Brings a queue of tiles to the device, in order and ahead of their use:
//
//   storage --reader--> host ring or host tier --copier--> device ring or device tier --> user
//
// Each arrow has its own thread and its own position in the queue. Events order the device's work,
// so the copier and the user wait for each other only to queue it, never for it to finish.
class Stream {
 public:
  // Without a policy, it fetches as far ahead as the rings allow.
  Stream(TileStore& store, PrefetchPolicy* policy, Timeline* timeline);
  // Abandons what is queued, and returns once nothing touches the store's memory.
  ~Stream();

  // At most two passes' worth may be queued. A tile that is not settled is queued only once.
  void append(std::span<const TileId> tiles);
  // Makes the compute queue wait for the next tile, and returns its address on the device.
  std::byte* acquire();
  // The work that reads the acquired tile is in the compute queue, so its place may be reused.
  void release();

  // How long `acquire` has waited for reads since the last call.
  double take_read_stall_seconds() { return std::exchange(read_stall_seconds_, 0); }

 private:
  struct Fetch {
    TileId tile = 0;
    bool direct = false;   // read straight into the device ring
    bool arrived = false;  // `source` holds the tile; or if direct, `destination` does
    const std::byte* source = nullptr;
    std::byte* destination = nullptr;
    std::optional<Ring::Piece> host_piece;
    std::optional<Ring::Piece> device_piece;
    uint64_t read_start_ns = 0;
  };
  struct Events {
    explicit Events(KernelSet& device) : copied(device), used(device) {}
    Event copied;
    Event used;
  };
  using Lock = std::unique_lock<std::mutex>;

  Fetch& fetch(uint64_t index) { return fetches_[index % fetches_.size()]; }
  Events& events(uint64_t index) { return events_[index % events_.size()]; }

  void stop_threads();
  void ask_policy(Lock& lock);

  // Each returns false when it has to wait for another thread.
  void work(bool (Stream::*advance)(Lock&), std::condition_variable& wake);
  bool advance_reads(Lock& lock);
  bool start_read(Lock& lock);
  bool free_host_piece(Lock& lock, bool block);
  void collect_reads(Lock& lock);
  bool advance_copies(Lock& lock);
  bool retire_oldest(Lock& lock, bool block);
  void submit_read(uint64_t index, std::byte* destination, int32_t memory, Lock& lock);

  TileStore& store_;
  PrefetchPolicy* policy_;
  Timeline* timeline_;
  Ring host_ring_;
  Ring device_ring_;
  std::vector<Fetch> fetches_;
  std::vector<TileId> coming_;  // for the policy: ends with the tiles that are not yet used
  std::deque<Events> events_;
  std::vector<uint64_t> finished_reads_;
  double read_stall_seconds_ = 0;
  uint64_t last_read_end_ns_ = 0;

  std::mutex mutex_;
  std::condition_variable wake_reader_;
  std::condition_variable wake_copier_;
  std::condition_variable wake_user_;
  // Positions in the queue: retired <= used <= copied <= read <= end, and unstaged <= copied.
  uint64_t retired_ = 0;   // its place in the device ring is free again
  uint64_t unstaged_ = 0;  // its place in the host ring is free again
  uint64_t used_ = 0;
  uint64_t copied_ = 0;
  uint64_t read_ = 0;
  uint64_t end_ = 0;
  uint64_t read_limit_ = 0;  // as far as the policy allows
  uint64_t copy_limit_ = 0;
  uint64_t bytes_in_flight_ = 0;
  bool stopping_ = false;
  std::exception_ptr failure_;

  std::thread reader_;
  std::thread copier_;
};

}  // namespace spillway
