#include "uring_reader.hpp"

#include <array>

namespace spw::uring {

namespace {

constexpr unsigned fixed_table_entries = 256;
constexpr uint64_t largest_segment_bytes = 1 << 30;
// Registering stops all reads, for some 70 ms with 256 MiB of huge pages, and saves only a few
// microseconds a read. So it is for rings, and not for the blocks of a large cache.
constexpr uint64_t fillings_before_fixing = 8;
constexpr uint64_t most_fixed_bytes = largest_segment_bytes;
constexpr uint64_t worker_wake_ns = 40'000;

}  // namespace

UringReader::UringReader(Host host, const Settings& settings)
    : host_(host),
      settings_(settings),
      drives_(settings.drives, Drive(settings.throttle)),
      transfers_(settings.drives * settings.depth) {
  // An entry for each transfer, and one to wake a worker.
  const int status = io_uring_queue_init(transfers_.size() + 1, &ring_, IORING_SETUP_CLAMP);
  if (status < 0) throw Failure(SPW_UNSUPPORTED, error_text(-status));
  // A filter may allow the ring and refuse its use, and `drain` would then never end.
  io_uring_prep_nop(io_uring_get_sqe(&ring_));
  const int entered = io_uring_submit_and_wait(&ring_, 1);
  if (entered < 0 || (ring_.features & IORING_FEAT_EXT_ARG) == 0) {
    io_uring_queue_exit(&ring_);
    throw Failure(SPW_UNSUPPORTED, entered < 0 ? error_text(-entered) : "it needs Linux 5.11");
  }
  io_uring_cq_advance(&ring_, 1);
  std::array<unsigned, 2> workers{static_cast<unsigned>(settings.threads), 0};
  io_uring_register_iowq_max_workers(&ring_, workers.data());
  // Empty entries, to be filled later. liburing 2.1 and Linux 5.15 have no shorter way to ask.
  const std::array<iovec, fixed_table_entries> empty{};
  if (io_uring_register_buffers_tags(&ring_, empty.data(), nullptr, empty.size()) == 0) {
    for (unsigned index = 0; index < fixed_table_entries; ++index) free_indices_.push_back(index);
  }
  arrived_.reserve(transfers_.size());
  for (Transfer& transfer : transfers_) unused_.push_back(&transfer);
}

UringReader::~UringReader() {
  drain();
  io_uring_queue_exit(&ring_);
}

void UringReader::register_buffer(std::span<std::byte> buffer) {
  for (uint64_t start = 0; start < buffer.size(); start += largest_segment_bytes) {
    const uint64_t bytes = std::min(buffer.size() - start, largest_segment_bytes);
    segments_.try_emplace(buffer.data() + start, Segment{buffer.data(), bytes});
  }
}

void UringReader::unregister_buffer(void* address) {
  auto segment = segments_.find(static_cast<std::byte*>(address));
  while (segment != segments_.end() && segment->second.buffer == address) {
    if (const auto index = segment->second.index) {
      set_fixed(*index, {});
      free_indices_.push_back(*index);
      fixed_bytes_ -= segment->second.bytes;
    }
    segment = segments_.erase(segment);
  }
}

bool UringReader::set_fixed(unsigned index, iovec range) {
  const __u64 no_tag = 0;
  return io_uring_register_buffers_update_tag(&ring_, index, &range, &no_tag, 1) == 1;
}

const UringReader::Segment* UringReader::serve(std::byte* destination, uint64_t bytes) {
  const auto after = segments_.upper_bound(destination);
  if (after == segments_.begin()) return nullptr;
  auto& [start, segment] = *std::prev(after);
  if (destination + bytes > start + segment.bytes) return nullptr;
  segment.served += bytes;
  if (segment.index || segment.served <= fillings_before_fixing * segment.bytes ||
      fixed_bytes_ + segment.bytes > most_fixed_bytes || free_indices_.empty() || fixing_failed_) {
    return &segment;
  }
  if (set_fixed(free_indices_.back(), {start, segment.bytes})) {
    segment.index = free_indices_.back();
    free_indices_.pop_back();
    fixed_bytes_ += segment.bytes;
  } else {
    fixing_failed_ = true;
    host_.log(SPW_LOG_INFO,
              "io_uring cannot lock its buffers, so reads take more CPU time. Raise `ulimit -l`.");
  }
  return &segment;
}

void UringReader::submit(const spw_read& read, const Shard& shard) {
  queue_.add(read, shard);
  start_pieces();
}

void UringReader::start_pieces() {
  while (queue_.has_piece()) {
    const Piece rest = queue_.peek();
    const uint64_t now = host_.now_ns();
    const uint64_t bytes = std::min(rest.bytes, settings_.piece_bytes);
    const Copy& copy = static_cast<const CopiedShard*>(rest.shard)->soonest(drives_, bytes, now);
    Drive& drive = drives_[copy.drive];
    if (drive.queued_pieces() == settings_.depth) break;
    Transfer& transfer = *unused_.back();
    unused_.pop_back();
    transfer = {queue_.take(bytes), &copy, 0, drive.start(bytes, now)};
    prepare(transfer);
  }
  // What the kernel is too busy to take stays in the ring for the next call.
  const int status = io_uring_submit(&ring_);
  if (status < 0 && status != -EAGAIN && status != -EBUSY && status != -EINTR) {
    queue_.fail(Failure(SPW_FAILED, "io_uring refuses reads: " + error_text(-status)));
  }
}

void UringReader::prepare(Transfer& transfer) {
  const File& file = transfer.copy->file;
  std::byte* destination = transfer.piece.destination + transfer.arrived;
  // A read that stops at a fold goes on as any short one does.
  const Folds::Place place = static_cast<const CopiedShard*>(transfer.piece.shard)
                                 ->folds.place_of(transfer.piece.offset + transfer.arrived);
  const uint64_t bytes =
      std::min(place.bytes, round_up(transfer.piece.bytes, file.alignment()) - transfer.arrived);
  const uint64_t offset = place.offset;
  const Segment* segment = serve(destination, bytes);
  const auto index = segment != nullptr ? segment->index : std::nullopt;
  const bool has_pages = segment != nullptr && segment->served > segment->bytes;

  io_uring_sqe* entry = io_uring_get_sqe(&ring_);  // there is one for each transfer
  if (index) {
    io_uring_prep_read_fixed(entry, file.descriptor(), destination, bytes, offset, *index);
  } else {
    io_uring_prep_read(entry, file.descriptor(), destination, bytes, offset);
  }
  // Page faults and copies from RAM are work for the kernel's threads, side by side.
  transfer.takes_cpu_time = !has_pages || file.alignment() == 1 || file.in_ram();
  if (transfer.takes_cpu_time) io_uring_sqe_set_flags(entry, IOSQE_ASYNC);
  io_uring_sqe_set_data(entry, &transfer);
  ++in_kernel_;
  for_workers_ += transfer.takes_cpu_time ? 1 : 0;
}

// However many requests one call submits, Linux wakes a single idle worker, which then copies them
// one after the other. An empty request wakes the next. Returns whether more are wanted.
bool UringReader::wake_worker() {
  const uint64_t wanted = std::min<uint64_t>(for_workers_, settings_.threads);
  woken_ = std::min(woken_, wanted);
  if (woken_ == wanted || io_uring_sq_ready(&ring_) > 0) return false;
  if (woken_++ > 0) {
    io_uring_sqe* entry = io_uring_get_sqe(&ring_);
    io_uring_prep_nop(entry);
    io_uring_sqe_set_flags(entry, IOSQE_ASYNC);
    io_uring_sqe_set_data(entry, nullptr);
    ++in_kernel_;
    io_uring_submit(&ring_);
  }
  return woken_ < wanted;
}

void UringReader::reap() {
  for (io_uring_cqe* entry = nullptr; io_uring_peek_cqe(&ring_, &entry) == 0;) {
    void* const data = io_uring_cqe_get_data(entry);
    const int result = entry->res;
    io_uring_cqe_seen(&ring_, entry);
    --in_kernel_;
    if (data == nullptr) continue;
    auto& transfer = *static_cast<Transfer*>(data);
    for_workers_ -= transfer.takes_cpu_time ? 1 : 0;
    try {
      const File& file = transfer.copy->file;
      transfer.arrived += file.progress(result, transfer.piece.offset + transfer.arrived,
                                        transfer.piece.bytes - transfer.arrived);
      if (transfer.arrived < transfer.piece.bytes) {
        prepare(transfer);
      } else {
        file.require_unchanged();
        arrived_.push_back(&transfer);
      }
    } catch (const Failure& failure) {
      queue_.fail(failure);
    }
  }
}

uint64_t UringReader::finish_due_pieces() {
  const uint64_t now = host_.now_ns();
  uint64_t next_due = UINT64_MAX;
  std::erase_if(arrived_, [&](Transfer* transfer) {
    if (transfer->due_ns > now) {
      next_due = std::min(next_due, transfer->due_ns);
      return false;
    }
    drives_[transfer->copy->drive].finish(transfer->piece.bytes, now);
    queue_.finish(transfer->piece);
    unused_.push_back(transfer);
    return true;
  });
  return next_due;
}

size_t UringReader::poll(uint64_t timeout_ns, std::span<uint64_t> tags) {
  const uint64_t deadline = host_.now_ns() + capped_wait_ns(timeout_ns);
  for (;;) {
    reap();
    uint64_t wake = std::min(deadline, finish_due_pieces());
    start_pieces();
    const uint64_t now = host_.now_ns();
    if (now >= next_waking_ns_) next_waking_ns_ = wake_worker() ? now + worker_wake_ns : 0;
    if (next_waking_ns_ != 0) wake = std::min(wake, next_waking_ns_);
    if (queue_.has_news() || now >= deadline) return queue_.collect(tags);
    __kernel_timespec wait{0, 0};
    wait.tv_sec = (std::max(wake, now) - now) / 1'000'000'000;
    wait.tv_nsec = (std::max(wake, now) - now) % 1'000'000'000;
    io_uring_cqe* entry = nullptr;
    io_uring_wait_cqe_timeout(&ring_, &entry, &wait);
  }
}

void UringReader::drain() noexcept {
  for (io_uring_cqe* entry = nullptr; in_kernel_ != 0;) {
    io_uring_submit_and_wait(&ring_, 1);
    for (; io_uring_peek_cqe(&ring_, &entry) == 0; --in_kernel_) io_uring_cqe_seen(&ring_, entry);
  }
  for_workers_ = 0;
  queue_.clear();
  arrived_.clear();
  unused_.clear();
  for (Transfer& transfer : transfers_) unused_.push_back(&transfer);
  for (Drive& drive : drives_) drive.abandon();
}

}  // namespace spw::uring
