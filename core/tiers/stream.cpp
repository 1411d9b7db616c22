#include "tiers/stream.hpp"

#include <algorithm>

#include "base/log.hpp"
#include "base/units.hpp"

namespace spillway {

namespace {

// The most tiles between the copier and the oldest whose place is still taken.
constexpr size_t copy_window = 64;
// Short, so that room in the host ring is noticed while reads are outstanding.
constexpr uint64_t read_poll_ns = 200'000;

// Lets go of a lock for the length of a slow call.
class Unlocked {
 public:
  explicit Unlocked(std::unique_lock<std::mutex>& lock) : lock_(lock) { lock.unlock(); }
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;
  ~Unlocked() { lock_.lock(); }

 private:
  std::unique_lock<std::mutex>& lock_;
};

}  // namespace

Stream::Stream(TileStore& store, PrefetchPolicy* policy, Timeline* timeline)
    : store_(store),
      policy_(policy),
      timeline_(timeline),
      host_ring_(store.plan().host_ring),
      device_ring_(store.plan().device_ring),
      fetches_(2 * store.tiles().size() + 2 * copy_window) {
  for (size_t i = 0; i < copy_window; ++i) events_.emplace_back(store.device());
  finished_reads_.reserve(fetches_.size());
  // A blocking read that failed earlier has been reported already, and is not this stream's.
  store.storage().drain();
  reader_ = std::thread([this] { work(&Stream::advance_reads, wake_reader_); });
  try {
    copier_ = std::thread([this] { work(&Stream::advance_copies, wake_copier_); });
  } catch (...) {
    stop_threads();
    throw;
  }
}

void Stream::stop_threads() {
  {
    const Lock lock(mutex_);
    stopping_ = true;
  }
  wake_reader_.notify_one();
  wake_copier_.notify_one();
  reader_.join();
  if (copier_.joinable()) copier_.join();
}

Stream::~Stream() {
  stop_threads();
  store_.storage().drain();
  // With an event that exists already, since memory may have run out.
  Event& end = events_.front().used;
  for (const int32_t queue : {SPW_QUEUE_COPY, SPW_QUEUE_COMPUTE}) {
    try {
      end.record(queue);
      end.wait();
    } catch (const Failure& failure) {
      debug("the device failed while a stream was ending: {}", failure.what());
    }
  }
  store_.end_streaming();
}

void Stream::append(std::span<const TileId> tiles) {
  Lock lock(mutex_);
  // The queue's entries are reused, and the reader may still be about to let go of old ones.
  while (end_ + tiles.size() - unstaged_ > fetches_.size() && !failure_) {
    wake_reader_.notify_one();
    const Unlocked unlocked(lock);
    std::this_thread::yield();
  }
  if (failure_) std::rethrow_exception(failure_);
  coming_.erase(coming_.begin(), coming_.end() - static_cast<ptrdiff_t>(end_ - used_));
  coming_.insert(coming_.end(), tiles.begin(), tiles.end());
  for (const TileId tile : tiles) fetch(end_++) = {.tile = tile};
  ask_policy(lock);
}

void Stream::ask_policy(Lock& lock) {
  const auto coming = std::span(coming_).last(end_ - used_);
  spw_fetch_advice advice{.read = coming.size(), .copy = coming.size()};
  if (policy_ != nullptr) {
    const size_t read = read_ - used_;
    const size_t copied = copied_ - used_;
    const Unlocked unlocked(lock);
    advice = policy_->fetch(coming, read, copied);
  }
  copy_limit_ = std::max(copy_limit_, used_ + advice.copy);
  read_limit_ = std::max({read_limit_, copy_limit_, used_ + advice.read});
  if (read_ < read_limit_) wake_reader_.notify_one();
  wake_copier_.notify_one();
}

std::byte* Stream::acquire() {
  Lock lock(mutex_);
  const Fetch& next = fetch(used_);
  const uint64_t start_ns = now_ns();
  const bool unread = !next.arrived;
  if (copy_limit_ == used_) {
    read_limit_ = std::max(read_limit_, ++copy_limit_);
    wake_reader_.notify_one();
    wake_copier_.notify_one();
  }
  wake_user_.wait(lock, [&] { return failure_ || (used_ < copied_ && next.arrived); });
  if (failure_) std::rethrow_exception(failure_);
  lock.unlock();
  if (unread) read_stall_seconds_ += seconds_since(start_ns);
  if (!next.direct) events(used_).copied.await_in(SPW_QUEUE_COMPUTE);
  return next.destination;
}

void Stream::release() {
  events(used_).used.record(SPW_QUEUE_COMPUTE);
  store_.settle(fetch(used_).tile);
  Lock lock(mutex_);
  ++used_;
  ask_policy(lock);
}

void Stream::work(bool (Stream::*advance)(Lock&), std::condition_variable& wake) {
  Lock lock(mutex_);
  try {
    while (!stopping_ && !failure_) {
      if (!(this->*advance)(lock)) wake.wait(lock);
    }
  } catch (...) {
    if (!failure_) failure_ = std::current_exception();
    wake_user_.notify_one();
  }
}

bool Stream::advance_reads(Lock& lock) {
  if (start_read(lock) || free_host_piece(lock, bytes_in_flight_ == 0)) return true;
  if (bytes_in_flight_ == 0) return false;
  collect_reads(lock);
  return true;
}

bool Stream::start_read(Lock& lock) {
  if (read_ == read_limit_) return false;
  Fetch& next = fetch(read_);
  const Tier tier = store_.tier(next.tile);
  next.source = store_.in_ram(next.tile);
  next.direct = next.source == nullptr && tier == Tier::storage && store_.reads_to_device();
  next.arrived = next.source != nullptr;
  if (!next.arrived && !next.direct) {
    const Extent& wanted = store_.tiles()[next.tile].extent;
    const Extent around = store_.storage().aligned(wanted);
    if (bytes_in_flight_ >= store_.plan().host_ring) return false;
    if (tier != Tier::host) {
      next.host_piece = host_ring_.take(spw::round_up(around.bytes, page_bytes));
      if (!next.host_piece) return false;
    }
    std::byte* landing = nullptr;
    {
      const Unlocked unlocked(lock);
      landing = next.host_piece ? store_.host_ring() + next.host_piece->offset
                                : store_.begin_host_load(next.tile);
    }
    next.source = landing + (wanted.offset - around.offset);
    submit_read(read_, landing, SPW_MEMORY_HOST, lock);
  }
  if (read_++ == copied_) wake_copier_.notify_one();
  return true;
}

void Stream::submit_read(uint64_t index, std::byte* destination, int32_t memory, Lock& lock) {
  const Extent& wanted = store_.tiles()[fetch(index).tile].extent;
  fetch(index).read_start_ns = now_ns();
  bytes_in_flight_ += wanted.bytes;
  const Unlocked unlocked(lock);
  store_.storage().submit(store_.storage().aligned(wanted), destination, index, memory);
}

bool Stream::free_host_piece(Lock& lock, bool block) {
  while (unstaged_ < copied_ && !fetch(unstaged_).host_piece) ++unstaged_;
  if (unstaged_ == copied_) return false;
  Event& copied = events(unstaged_).copied;
  if (block) {
    const Unlocked unlocked(lock);
    copied.wait();
  } else if (!copied.reached()) {
    return false;
  }
  host_ring_.give_back(*fetch(unstaged_++).host_piece);
  return true;
}

void Stream::collect_reads(Lock& lock) {
  finished_reads_.clear();
  {
    const Unlocked unlocked(lock);
    store_.storage().poll(read_poll_ns, finished_reads_);
  }
  for (const uint64_t index : finished_reads_) {
    Fetch& done = fetch(index);
    if (timeline_ != nullptr) {
      // Reads overlap, and spans on one track may not: each begins where the last one ended.
      const uint64_t start_ns = std::max(done.read_start_ns, last_read_end_ns_);
      last_read_end_ns_ = now_ns();
      timeline_->add("drive", fmt::format("tile {}", done.tile), start_ns, last_read_end_ns_);
    }
    if (store_.tier(done.tile) == Tier::host) {
      const Unlocked unlocked(lock);
      store_.end_host_load(done.tile);
    }
    done.arrived = true;
    bytes_in_flight_ -= store_.tiles()[done.tile].extent.bytes;
    (done.direct ? wake_user_ : wake_copier_).notify_one();
  }
}

bool Stream::advance_copies(Lock& lock) {
  if (copied_ == read_ || copied_ == copy_limit_) return false;
  Fetch& next = fetch(copied_);
  if (!next.arrived && !next.direct) return false;
  if (copied_ - retired_ == copy_window) return retire_oldest(lock, store_.reads_to_device());
  const Tile& tile = store_.tiles()[next.tile];
  if (store_.tier(next.tile) == Tier::device) {
    next.destination = store_.device_home(next.tile);
  } else {
    next.device_piece = device_ring_.take(device_footprint(tile));
    if (!next.device_piece) return retire_oldest(lock, store_.reads_to_device());
    next.destination = store_.device_ring() + next.device_piece->offset;
  }

  if (next.direct) {
    submit_read(copied_, next.destination, SPW_MEMORY_DEVICE, lock);
  } else {
    const Unlocked unlocked(lock);
    store_.device().copy(SPW_QUEUE_COPY, make_copy(SPW_COPY_TO_DEVICE, next.destination,
                                                   next.source, tile.extent.bytes));
    events(copied_).copied.record(SPW_QUEUE_COPY);
  }
  ++copied_;
  wake_user_.notify_one();
  if (next.host_piece || next.direct) wake_reader_.notify_one();
  return true;
}

// A drive that writes into the ring is in no queue of the device's, so for it the copier blocks.
bool Stream::retire_oldest(Lock& lock, bool block) {
  if (retired_ == used_) return false;
  if (const auto piece = fetch(retired_).device_piece) {
    const Unlocked unlocked(lock);
    Event& used = events(retired_).used;
    block ? used.wait() : used.await_in(SPW_QUEUE_COPY);
    device_ring_.give_back(*piece);
  }
  ++retired_;
  return true;
}

}  // namespace spillway
