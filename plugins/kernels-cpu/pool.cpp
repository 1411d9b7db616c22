#include "pool.hpp"

#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <climits>

#include "spillway/plugin.hpp"

namespace cpu {
namespace {

// Less than this is done sooner than another core can fetch its operands.
constexpr uint64_t least_claim_products = 1 << 15;
constexpr uint64_t least_shared_products = 1 << 18;
// Longer than the GPU's turn between two of the CPU's runs, even when that is many layers.
constexpr std::chrono::milliseconds idle_spin_time{5};

void relax() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#endif
}

// Spins for a few microseconds, and then lets other threads have the core.
template <class Condition>
bool spin_until(Condition condition) {
  for (int turn = 0; turn < 256; ++turn) {
    if (condition()) return true;
    relax();
  }
  std::this_thread::yield();
  return condition();
}

// A thread that the system will not bind works where it is.
void bind_to(const std::vector<int>& cpus) {
  if (cpus.empty()) return;
  cpu_set_t set;
  CPU_ZERO(&set);
  for (const int cpu : cpus) CPU_SET(cpu, &set);
  sched_setaffinity(0, sizeof set, &set);
}

}  // namespace

Pool::Pool(const std::vector<ThreadPlace>& places) : threads_(places.size()) {
  try {
    for (uint64_t i = 1; i < threads_; ++i) workers_.emplace_back(&Pool::serve, this, places[i]);
  } catch (const std::system_error& failure) {
    stop();
    throw spw::Failure(SPW_FAILED, "cannot start " + std::to_string(threads_) + " threads: " +
                                       failure.what() + ". Lower the option `threads`.");
  }
}

Pool::~Pool() { stop(); }

void Pool::stop() {
  stopping_ = true;
  wake_sleepers();
  for (std::thread& worker : workers_) worker.join();
}

void Pool::start_job(const Job& job, uint64_t unit_products) {
  if (job.units == 0) return;
  if (job.units == 1 || job.units * unit_products < least_shared_products) {
    return job.call(job.body, {0, job.units});
  }
  job_ = job;
  if (resting_) resting_ = false;
  least_units_.store(
      threads_ == 1 ? job.units : spw::divide_up(least_claim_products, unit_products),
      std::memory_order_relaxed);
  unfinished_.store(job.units, std::memory_order_relaxed);
  unclaimed_ = static_cast<int64_t>(job.units);
  wake_sleepers();
}

void Pool::finish() {
  take_units(false);
  await_zero(unfinished_);
}

void Pool::await_zero(const std::atomic<uint64_t>& count) {
  while (!spin_until([&] { return count.load(std::memory_order_acquire) == 0; })) {
  }
}

// Claims shrink as the job goes: long ones stream well, and short ones end together. A claim is a
// subtraction, which unlike an exchange succeeds even when all threads start at once.
// No thread is dealt a share. One that is three times slower than the rest still ends its claim
// before they end the job, and on an efficiency core six times.
void Pool::take_units(bool efficiency_core) {
  const uint64_t parts = (efficiency_core ? 6 : 3) * threads_;
  uint64_t done = 0;
  for (int64_t seen = unclaimed_; seen > 0; seen = unclaimed_) {
    const auto wanted =
        static_cast<int64_t>(std::max(seen / parts, least_units_.load(std::memory_order_relaxed)));
    const int64_t left = unclaimed_.fetch_sub(wanted);
    if (left <= 0) break;
    const uint64_t begin = job_.units - left;
    const uint64_t count = std::min(wanted, left);
    job_.call(job_.body, {begin, begin + count});
    done += count;
  }
  if (done > 0) unfinished_.fetch_sub(done, std::memory_order_release);
}

void Pool::serve(const ThreadPlace& place) {
  bind_to(place.cpus);
  const auto wanted = [&] { return unclaimed_ > 0 || stopping_; };
  while (!stopping_) {
    take_units(place.efficiency_core);
    const auto deadline = std::chrono::steady_clock::now() + idle_spin_time;
    while (!spin_until(wanted)) {
      if (!resting_ && std::chrono::steady_clock::now() < deadline) continue;
      const uint32_t alarm = alarm_;
      ++sleepers_;
      if (!wanted()) syscall(SYS_futex, &alarm_, FUTEX_WAIT_PRIVATE, alarm, nullptr);
      --sleepers_;
      break;
    }
  }
}

void Pool::wake_sleepers() {
  if (sleepers_ == 0) return;
  ++alarm_;
  syscall(SYS_futex, &alarm_, FUTEX_WAKE_PRIVATE, INT_MAX);
}

}  // namespace cpu
