#include "driver/nvme_reader.hpp"

#include <fmt/core.h>

#include <thread>

namespace spw::nvme {

namespace {

// A full queue lasts a fast drive a millisecond or more.
void nap() { std::this_thread::sleep_for(std::chrono::microseconds(20)); }

}  // namespace

NvmeReader::NvmeReader(Host host, Controller& controller, std::unique_ptr<Issuer> issuer,
                       RetryPolicy retry_policy)
    : host_(host),
      controller_(controller),
      mailbox_(controller.arena().mailbox),
      issuer_(std::move(issuer)),
      retry_policy_(retry_policy) {
  for (uint32_t id = 0; id < most_requests; ++id) unused_.push_back(id);
}

void NvmeReader::submit(const spw_read& read, const Shard& shard) {
  reads_.add(read, shard);
  turn();
}

size_t NvmeReader::poll(uint64_t timeout_ns, std::span<uint64_t> tags) {
  const uint64_t deadline = host_.now_ns() + capped_wait_ns(timeout_ns);
  for (;;) {
    const bool progressed = turn();
    if (reads_.has_news() || host_.now_ns() >= deadline) return reads_.collect(tags);
    if (!progressed) nap();
  }
}

void NvmeReader::read_pages(const DriveShard& shard, std::span<const uint64_t> offsets,
                            std::byte* out) {
  for (size_t i = 0; i < offsets.size(); ++i) {
    own_reads_.add({.offset = offsets[i], .bytes = page_bytes, .destination = out + i * page_bytes},
                   shard);
  }
  try {
    std::vector<uint64_t> tags(offsets.size());
    for (size_t done = 0; done < offsets.size(); done += own_reads_.collect(tags)) {
      if (!turn()) nap();
    }
  } catch (const Failure&) {
    settle(own_reads_);
    throw;
  }
}

bool NvmeReader::turn() noexcept {
  bool progressed = false;
  spw_error error;
  const spw_status outcome = guard(&error, [&] {
    if (unused_.size() == most_requests) last_turn_ns_ = host_.now_ns();
    start_jobs(own_reads_);
    start_jobs(reads_);
    if (unused_.size() == most_requests) return;
    issuer_->advance();
    for (const uint32_t reported = acquire(&mailbox_.reported); collected_ != reported;) {
      const QueuePair::Outcome result = mailbox_.results[collected_++ % most_requests];
      complete(jobs_.at(result.id), result.status);
      progressed = true;
      stalled_ns_ = 0;
    }
    if (!progressed) watch_for_a_stall();
  });
  if (outcome != SPW_OK) abandon_the_drive(error.message);
  return progressed;
}

void NvmeReader::start_jobs(ReadQueue& queue) {
  const Identity& drive = controller_.identity();
  while (queue.has_piece() && !unused_.empty()) {
    const Piece rest = queue.peek();
    if (lost_) return queue.fail({SPW_FAILED, "cannot read " + rest.shard->name + ": " + *lost_});
    const DriveRun source = static_cast<const DriveShard*>(rest.shard)->from(rest.offset);
    const BusRun target = controller_.bus().from(rest.destination);
    const Piece piece = queue.take(std::min({source.bytes, target.bytes, drive.command_bytes}));
    const Request request{source.drive_offset / drive.block_bytes, target.bus_address,
                          static_cast<uint32_t>(round_up(piece.bytes, drive.block_bytes)),
                          unused_.back()};
    unused_.pop_back();
    post(jobs_[request.id] = {&queue, piece, request, started_++});
  }
}

void NvmeReader::post(const Job& job) {
  mailbox_.requests[mailbox_.posted % most_requests] = job.request;
  publish(&mailbox_.posted, mailbox_.posted + 1);
}

void NvmeReader::complete(Job& job, uint32_t status) {
  const auto& shard = static_cast<const DriveShard&>(*job.piece.shard);
  if (status != 0) {
    const std::string cause = fmt::format("the drive reports status {:#x}", status & status_code);
    if (may_retry(job, cause, (status & do_not_retry) == 0)) return post(job);
  } else if (const auto wrong = shard.first_wrong_offset(job.piece)) {
    const uint64_t block = shard.from(*wrong).drive_offset / controller_.identity().block_bytes;
    job.queue->fail(
        {SPW_BAD_INPUT, fmt::format("Block {} of {} does not hold byte {} of {}: the map is stale. "
                                    "Unbind the drive and run `spillway nvme map` again.",
                                    block, controller_.device().name(), *wrong, shard.name)});
  } else {
    job.queue->finish(job.piece);
  }
  release(job);
}

void NvmeReader::watch_for_a_stall() {
  const uint64_t timeout_ns = retry_policy_.timeout_ms * 1'000'000;
  const uint64_t now = host_.now_ns();
  // A long gap between polls is no evidence against the drive.
  stalled_ns_ += std::min(now - std::exchange(last_turn_ns_, now), timeout_ns / 4);
  if (stalled_ns_ < std::min<uint64_t>(timeout_ns, 10'000'000)) return;
  if ((controller_.status() & fatal) != 0) {
    recover("the controller reports a fatal error");
  } else if (stalled_ns_ >= timeout_ns) {
    recover(fmt::format("the drive did not answer within {} ms", retry_policy_.timeout_ms));
  }
}

// A command owns its buffer until the reset is complete, so no job ends before that.
void NvmeReader::recover(const std::string& cause) {
  issuer_->halt();
  controller_.reset();
  collected_ = stalled_ns_ = 0;
  last_turn_ns_ = host_.now_ns();
  const std::vector<Job*> jobs = jobs_in_order();
  may_retry(*jobs.front(), cause + ", and was reset", true);
  for (Job* job : jobs) {
    if (job->queue->failed()) {
      release(*job);
    } else {
      post(*job);
    }
  }
}

void NvmeReader::abandon_the_drive(const std::string& cause) noexcept {
  issuer_->halt();
  controller_.give_up();
  lost_ = cause;
  for (Job* job : jobs_in_order()) {
    job->queue->fail({SPW_FAILED, fmt::format("cannot read {}: {}", place_of(*job), cause)});
    release(*job);
  }
}

bool NvmeReader::may_retry(Job& job, const std::string& cause, bool retryable) {
  if (job.queue->failed()) return false;
  if (retryable && job.failures++ < retry_policy_.retries) {
    host_.log(SPW_LOG_WARNING, fmt::format("Reading {} again: {}.", place_of(job), cause));
    return true;
  }
  job.queue->fail({SPW_FAILED, fmt::format("cannot read {}: {}", place_of(job), cause)});
  return false;
}

void NvmeReader::release(Job& job) {
  job.queue = nullptr;
  unused_.push_back(job.request.id);
}

void NvmeReader::settle(ReadQueue& queue) noexcept {
  queue.fail({SPW_FAILED, "drained"});
  while (std::ranges::count(jobs_, &queue, &Job::queue) != 0) {
    if (!turn()) nap();
  }
  queue.clear();
}

std::vector<NvmeReader::Job*> NvmeReader::jobs_in_order() {
  std::vector<Job*> jobs;
  for (Job& job : jobs_) {
    if (job.queue != nullptr) jobs.push_back(&job);
  }
  std::ranges::sort(jobs, {}, &Job::order);
  return jobs;
}

std::string NvmeReader::place_of(const Job& job) {
  return fmt::format("{} bytes of {} from block {}", job.piece.bytes, job.piece.shard->name,
                     job.request.first_block);
}

}  // namespace spw::nvme
