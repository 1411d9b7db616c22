#include "memory/drive_queue.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/units.hpp"

namespace spillway {

using namespace std::chrono_literals;

namespace {

constexpr uint64_t bounce_bytes = 2 * MiB;
// Enough to keep an NVMe drive busy, and all that a needed read may find in its way.
constexpr uint64_t capped_piece_bytes = 256 * KiB;
constexpr size_t most_capped_pieces = 8;
// What is in flight cannot be cancelled, so this bounds the wait after Ctrl-C.
constexpr uint64_t most_bytes_in_flight = 256 * MiB;
// Short, since new reads wait while the plugin is polled.
constexpr std::chrono::nanoseconds poll_time = 100us;

// Differs once the path names another file, or the file has changed.
std::string stamp_of(const std::string& path) {
  struct stat file {};
  stat(path.c_str(), &file);
  return fmt::format("{} {} {}", file.st_ino, file.st_mtim.tv_sec, file.st_mtim.tv_nsec);
}

template <class Value>
void keep_for_ever(Value value) {
  static auto* const kept = new std::list<Value>;
  kept->push_back(std::move(value));
}

std::exception_ptr failure_of(const std::string& message) {
  return std::make_exception_ptr(Failure(SPW_FAILED, message));
}

}  // namespace

DriveQueue::DriveQueue(const Plugin& plugin, double timeout_seconds, Timeline* timeline)
    : plugin_(plugin),
      table_(&plugin.table<spw_storage>(SPW_STORAGE_INTERFACE)),
      timeout_ns_(static_cast<uint64_t>(timeout_seconds * 1e9)),
      timeline_(timeline),
      thread_(&DriveQueue::serve, this) {}

DriveQueue::~DriveQueue() {
  {
    const Lock lock(mutex_);
    stopping_ = true;
  }
  work_.notify_one();
  thread_.join();
  // Draining would wait for ever, so the plugin keeps the memory that it may yet write to.
  if (!given_up_.empty()) {
    given_up_.merge(in_flight_);
    keep_for_ever(std::pair(plugin_, std::move(given_up_)));
  } else {
    table_->drain(plugin_.self());
  }
  in_flight_.clear();
  lines_ = {};
  bounce_.reset();
}

// A mutex is not fair: the thread that polls in a loop would keep it.
DriveQueue::Lock DriveQueue::lock_plugin() {
  ++plugin_waiters_;
  Lock lock(plugin_mutex_);
  --plugin_waiters_;
  return lock;
}

spw_shard DriveQueue::open_in(const Plugin& plugin, const std::string& path) const {
  spw_shard opened{.size = sizeof opened};
  plugin.call(plugin.table<spw_storage>(SPW_STORAGE_INTERFACE).open, path.c_str(), &opened);
  if (!std::has_single_bit(opened.alignment) || opened.alignment > page_bytes) {
    fail("{} asks for an alignment of {}, which is no power of two up to {}.", plugin.name(),
         opened.alignment, page_bytes);
  }
  return opened;
}

ByteSource::File DriveQueue::open(const std::string& path) {
  const Lock lock = lock_plugin();
  const std::string stamp = stamp_of(path);
  shards_.push_back(open_in(plugin_, path));
  paths_.push_back(path);
  stamps_.push_back(stamp);
  return {static_cast<uint32_t>(shards_.size() - 1), shards_.back().bytes};
}

void DriveQueue::imagine_shards(size_t count) {
  shards_.assign(count, {.size = sizeof(spw_shard), .id = UINT32_MAX, .alignment = page_bytes});
}

void DriveQueue::switch_to(const Plugin& plugin) {
  const Lock lock = lock_plugin();
  const auto& table = plugin.table<spw_storage>(SPW_STORAGE_INTERFACE);
  std::vector<spw_shard> shards;
  for (size_t i = 0; i < paths_.size(); ++i) {
    if (stamp_of(paths_[i]) != stamps_[i]) return;
    shards.push_back(open_in(plugin, paths_[i]));
  }
  for (const auto& [address, buffer] : buffers_) {
    plugin.call(table.register_buffer, address, buffer.first, buffer.second);
  }
  for (const auto& entry : buffers_) table_->unregister_buffer(plugin_.self(), entry.first);
  std::tie(plugin_, table_, shards_) = std::tuple(plugin, &table, std::move(shards));
}

Extent DriveQueue::aligned(const Extent& wanted) const {
  const uint64_t alignment = shard(wanted.shard).alignment;
  const uint64_t start = wanted.offset / alignment * alignment;
  return {wanted.shard, start, spw::round_up(wanted.offset + wanted.bytes, alignment) - start};
}

void DriveQueue::register_buffer(void* address, uint64_t bytes, int32_t memory) {
  const Lock lock = lock_plugin();
  plugin_.call(table_->register_buffer, address, bytes, memory);
  buffers_[address] = {bytes, memory};
}

void DriveQueue::unregister_buffer(void* address) {
  const Lock lock = lock_plugin();
  if (buffers_.erase(address) > 0) table_->unregister_buffer(plugin_.self(), address);
}

DriveQueue::Ticket DriveQueue::submit(ReadJob reads) {
  auto ticket = std::make_shared<Job>();
  static_cast<ReadJob&>(*ticket) = std::move(reads);
  // The thread sees only the plugin's numbers, since shards may be opened meanwhile.
  for (ReadJob::Read& read : ticket->reads) read.extent.shard = shard(read.extent.shard).id;
  ticket->done = ticket->reads.empty();
  prioritize(ticket, ticket->priority);
  return ticket;
}

void DriveQueue::prioritize(const Ticket& ticket, Priority priority) {
  const Lock lock(mutex_);
  if (ticket->done || ticket->next_read == ticket->reads.size()) return;
  if (ticket->place && ticket->priority == Priority::needed) return;
  leave_line(*ticket);
  ticket->priority = priority;
  auto& line = lines_[static_cast<size_t>(priority)];
  ticket->place = line.insert(line.end(), ticket);
  work_.notify_one();
}

void DriveQueue::leave_line(Job& job) {
  const auto place = std::exchange(job.place, std::nullopt);
  if (place) lines_[static_cast<size_t>(job.priority)].erase(*place);
}

void DriveQueue::then(const Ticket& ticket, std::function<void()> next) {
  Lock lock(mutex_);
  progressed_.wait(lock, [&] { return !ticket->continuing; });
  if (!ticket->done) {
    ticket->next = std::move(next);
  } else if (!ticket->failure) {
    lock.unlock();
    next();
  }
}

void DriveQueue::finish(Job& job, const std::exception_ptr& failure) {
  if (job.in_flight == 0) job.buffer.reset();
  if (job.done) return;
  job.failure = failure;
  job.done = true;
  leave_line(job);
  progressed_.notify_all();
}

void DriveQueue::cancel(const Ticket& ticket) {
  Lock lock(mutex_);
  progressed_.wait(lock, [&] { return !ticket->continuing; });
  if (!ticket->done) finish(*ticket, failure_of("the read was cancelled."));
}

bool DriveQueue::wait_until(Lock& lock, const std::function<bool()>& over) {
  for (const uint64_t start_ns = now_ns(); !over();) {
    const uint64_t left = less(std::max(start_ns, progress_ns_) + timeout_ns_, now_ns());
    if (left > 0) {
      progressed_.wait_for(lock, std::chrono::nanoseconds(left));
      continue;
    }
    given_up_.merge(in_flight_);
    return false;
  }
  return true;
}

void DriveQueue::wait(const Ticket& ticket) {
  Lock lock(mutex_);
  if (!wait_until(lock, [&] { return done(ticket); })) {
    progressed_.wait(lock, [&] { return !ticket->continuing; });
    const auto failure =
        failure_of(fmt::format("a read of {} has not returned for {:g} s. Check its drive, or "
                               "raise tiers.storage.timeout.",
                               paths_.front(), static_cast<double>(timeout_ns_) * 1e-9));
    finish(*ticket, failure);
    for (const auto& entry : given_up_) finish(*entry.second.job, failure);
  }
  try {
    if (ticket->failure) std::rethrow_exception(ticket->failure);
  } catch (const Failure& shared) {
    // A copy, since ThreadSanitizer cannot see libstdc++ count the threads that share an exception.
    throw Failure(shared.status(), shared.what());
  }
}

void DriveQueue::wait_for_cancelled() {
  Lock lock(mutex_);
  const auto cancelled = [](const auto& entry) { return done(entry.second.job); };
  wait_until(lock, [&] { return std::ranges::none_of(in_flight_, cancelled); });
}

void DriveQueue::read(uint32_t shard, uint64_t offset, std::span<std::byte> out) {
  gather(std::array{ReadJob::Read{{shard, offset, out.size()}, out.data()}});
}

void DriveQueue::gather(std::span<const ReadJob::Read> reads) {
  const Lock lock(bounce_mutex_);
  // Kept only if all goes well: a read that has failed may still land.
  auto bounce = bounce_ ? std::move(bounce_) : std::make_shared<ReadBuffer>(*this, bounce_bytes);
  ReadJob job{.buffer = bounce};
  std::vector<ReadJob::Read> copies;  // their offsets are in the buffer
  uint64_t used = 0;
  const auto flush = [&] {
    wait(submit(std::exchange(job, {.buffer = bounce})));
    for (const auto& [extent, destination] : std::exchange(copies, {})) {
      std::memcpy(destination, bounce->data() + extent.offset, extent.bytes);
    }
    used = 0;
  };
  for (const auto& [extent, destination] : reads) {
    for (uint64_t at = 0; at < extent.bytes; at += bounce_bytes / 2) {
      const Extent wanted{extent.shard, extent.offset + at,
                          std::min(extent.bytes - at, bounce_bytes / 2)};
      const Extent around = aligned(wanted);
      if (used + around.bytes > bounce_bytes) flush();
      job.reads.push_back({around, bounce->data() + used});
      copies.push_back({{0, used + wanted.offset - around.offset, wanted.bytes}, destination + at});
      used += spw::round_up(around.bytes, page_bytes);
    }
  }
  flush();
  bounce_ = std::move(bounce);
}

void DriveQueue::take_pieces(std::vector<const spw_read*>& reads) {
  size_t capped = 0;
  uint64_t in_flight = 0;
  for (const auto& [tag, piece] : in_flight_) {
    capped += piece.capped ? 1 : 0;
    in_flight += piece.read.bytes;
  }
  bool held_back = false;
  for (std::list<Ticket>& line : lines_) {
    for (auto next = line.begin(); next != line.end();) {
      const Ticket job = *next++;
      const bool needed = job->priority == Priority::needed;
      if (in_flight >= most_bytes_in_flight || (!needed && capped == most_capped_pieces)) return;
      // Jobs become free to start in about their order, and asking takes time.
      if (job->may_start && (held_back || (held_back = !job->may_start()))) continue;
      job->may_start = nullptr;
      while (job->place && (needed || capped < most_capped_pieces)) {
        auto& [extent, destination] = job->reads[job->next_read];
        const uint64_t bytes = needed ? extent.bytes : std::min(extent.bytes, capped_piece_bytes);
        const spw_read read{sizeof read, extent.shard, extent.offset, bytes,
                            destination, job->memory,  next_tag_++};
        reads.push_back(&(in_flight_[read.tag] = {job, read, !needed, now_ns()}).read);
        ++job->in_flight;
        capped += needed ? 0 : 1;
        in_flight += bytes;
        extent = {extent.shard, extent.offset + bytes, extent.bytes - bytes};
        destination += bytes;
        if (extent.bytes == 0 && ++job->next_read == job->reads.size()) leave_line(*job);
      }
    }
  }
}

void DriveQueue::land(uint64_t tag, Lock& lock) {
  if (!in_flight_.empty() && in_flight_.begin()->first == tag) progress_ns_ = now_ns();
  auto piece = (in_flight_.contains(tag) ? in_flight_ : given_up_).extract(tag);
  if (piece.empty()) return;
  Job& job = *piece.mapped().job;
  bytes_read_ += piece.mapped().read.bytes;
  if (job.counter) *job.counter += piece.mapped().read.bytes;
  if (timeline_ != nullptr && !job.label.empty()) {
    // Reads overlap, and spans on one track may not: each begins where the last one ended.
    const uint64_t start_ns = std::max(piece.mapped().start_ns, landed_ns_);
    timeline_->add("drive", job.label, start_ns, landed_ns_ = now_ns());
  }
  if (--job.in_flight > 0 || job.place) return;
  std::exception_ptr failure;
  if (job.next && !job.done) {
    job.continuing = true;
    lock.unlock();
    try {
      job.next();
    } catch (...) {
      failure = std::current_exception();
    }
    lock.lock();
    job.continuing = false;
  }
  finish(job, failure);
  progressed_.notify_all();
}

void DriveQueue::serve() {
  std::vector<const spw_read*> reads;
  std::array<uint64_t, 64> tags{};
  const auto waiting = [&] { return !std::ranges::all_of(lines_, &std::list<Ticket>::empty); };
  for (Lock lock(mutex_); !stopping_;) {
    size_t count = 0;
    try {
      reads.clear();
      take_pieces(reads);
      const bool busy = !in_flight_.empty();
      if (!busy) {
        work_.wait_for(lock, waiting() ? poll_time : given_up_.empty() ? 1h : 10ms);
        if (given_up_.empty()) continue;
      }
      lock.unlock();
      while (plugin_waiters_ > 0) std::this_thread::yield();
      const Lock plugin_lock(plugin_mutex_);
      if (!reads.empty()) plugin_.call(table_->submit, reads.data(), reads.size());
      plugin_.call(table_->poll, busy ? poll_time.count() : 0, tags.data(), tags.size(), &count);
    } catch (...) {
      fail_all(lock);
      continue;
    }
    lock.lock();
    for (const uint64_t tag : std::span(tags).first(count)) land(tag, lock);
  }
}

// The plugin does not say which read failed, and forgets them all.
void DriveQueue::fail_all(Lock& lock) {
  const std::exception_ptr failure = std::current_exception();
  // Under the lock it was a job's own condition that failed, and that job is still in line.
  for (std::list<Ticket>& line : lines_) {
    while (lock.owns_lock() && !line.empty()) finish(*Ticket(line.front()), failure);
  }
  if (!lock.owns_lock()) lock.lock();
  for (const auto& entry : in_flight_) finish(*entry.second.job, failure);
  lock.unlock();
  {
    const Lock plugin_lock(plugin_mutex_);
    table_->drain(plugin_.self());
  }
  lock.lock();
  in_flight_.merge(given_up_);
  for (const auto& entry : in_flight_) {
    --entry.second.job->in_flight;
    finish(*entry.second.job, failure);
  }
  in_flight_.clear();
  progressed_.notify_all();
}

}  // namespace spillway
