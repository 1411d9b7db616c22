// The CPU as a kernel set. The compute queue does its work inside each call, but for a run's last
// `experts`, which end in its next call. So only points in the copy queue are ever waited for.
#include <array>
#include <optional>

#include "copy_queue.hpp"
#include "instructions.hpp"
#include "regions.hpp"
#include "runner.hpp"
#include "spillway/kernels.hpp"
#include "spillway/operation_rules.hpp"

namespace cpu {
namespace {

constexpr uint64_t most_threads = 1024;

uint64_t thread_count(spw::Host host, const spw::Options& options) {
  const uint64_t threads = options.integer("threads");
  if (threads > most_threads) {
    throw spw::Failure(SPW_BAD_INPUT, "the option `threads` is " + std::to_string(threads) +
                                          ", but at most " + std::to_string(most_threads) +
                                          " are allowed");
  }
  return threads > 0 ? threads : std::max(host->cores, 1U);
}

class CpuKernels {
 public:
  CpuKernels(spw::Host host, const spw::Options& options)
      : host_(host),
        runner_(choose_math(options.text("instructions")), thread_count(host, options)),
        copies_(host, 1e6 * static_cast<double>(options.integer("simulate_link"))) {}

  spw_device describe() const {
    spw_device device{sizeof device, SPW_DEVICE_IS_HOST | SPW_DEVICE_EXPERTS_IN_BACKGROUND};
    std::snprintf(device.name, sizeof device.name, "CPU (%s, %d thread%s)", runner_.instructions(),
                  static_cast<int>(runner_.threads()), runner_.threads() == 1 ? "" : "s");
    return device;
  }

  void* reserve_region(uint64_t most_bytes) { return regions_.reserve(most_bytes); }
  void resize_region(void* region, uint64_t bytes) { regions_.resize(region, bytes); }
  void release_region(void* region) { regions_.release(region); }
  static void* register_memory(void* address, uint64_t /*bytes*/, int32_t /*memory*/) {
    return address;
  }
  static void unregister_memory(void* /*address*/) {}

  static void* create_event() { return new Event(0); }
  static void destroy_event(void* event) { delete static_cast<Event*>(event); }
  void record_event(int32_t queue, void* event) {
    if (queue == SPW_QUEUE_COMPUTE) end_run();
    *static_cast<Event*>(event) = queue == SPW_QUEUE_COPY ? copies_.end() : 0;
  }
  void await_event(int32_t queue, void* event) {
    if (queue == SPW_QUEUE_COMPUTE) query_event(event, true);
  }
  bool query_event(void* event, bool block) {
    return copies_.reached(*static_cast<Event*>(event), block);
  }

  void copy(int32_t queue, const spw_copy& copy) {
    if (queue == SPW_QUEUE_COPY) return copies_.add(copy);
    end_run();
    copy_now(copy);
  }

  static void check(const spw_operation& operation) {
    spw::check_operation(operation, spw::Formats::mask);
  }
  static uint64_t scratch_bytes(const spw_operation& operation) {
    return Runner::scratch_bytes(operation);
  }
  static uint64_t packed_bytes(uint64_t tokens, uint64_t columns, uint64_t weight_types) {
    return tokens * PackedLayout(columns, weight_types).token_bytes();
  }
  void run(const spw_run& work) {
    end_run();
    run_start_ns_ = host_.now_ns();
    if (runner_.run({work.operations, work.operation_count}, work.scratch)) end_run();
  }

 private:
  using Event = std::atomic<uint64_t>;  // a point in the copy queue

  void end_run() {
    if (!run_start_ns_) return;
    runner_.finish();
    host_.trace("cpu compute", "run", *run_start_ns_, host_.now_ns());
    run_start_ns_.reset();
  }

  spw::Host host_;
  std::optional<uint64_t> run_start_ns_;
  Regions regions_;
  // Last, so that they stop before the regions go.
  Runner runner_;
  CopyQueue copies_;
};

constexpr std::array cpu_options{
    spw_option{"threads", SPW_OPTION_INTEGER, "0",
               "Threads that compute; 0 is one for each core that the process may use"},
    spw_option{"instructions", SPW_OPTION_TEXT, "auto",
               "auto, portable, avx2, avxvnni, avx512 or avx512vbmi"},
    spw_option{"simulate_link", SPW_OPTION_INTEGER, "0",
               "As a device, take weights at this many MB/s; 0 is no limit"},
};

}  // namespace
}  // namespace cpu

const spw_plugin* spw_plugin_entry() {
  static constexpr spw_plugin plugin = spw::make_plugin<cpu::CpuKernels>(
      "kernels-cpu", "Computes on the CPU, with AVX2 or AVX-512 where it has them",
      cpu::cpu_options, spw::find_kernels<cpu::CpuKernels>);
  return &plugin;
}
