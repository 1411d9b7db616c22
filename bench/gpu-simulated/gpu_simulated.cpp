// A kernel set that computes nothing and moves no byte, but takes as long as a GPU of the given
// rates would. It shows how well the scheduler keeps several cards busy with a dense model.
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <map>
#include <mutex>
#include <thread>

#include "spillway/kernels.hpp"

namespace simulated {
namespace {

using Clock = std::chrono::steady_clock;
using Event = std::atomic<Clock::time_point>;

// Of attention, against the product of one large matrix.
constexpr double attention_efficiency = 0.6;

class Gpu {
 public:
  Gpu(spw::Host /*host*/, const spw::Options& options)
      : memory_(options.integer("memory")),
        bandwidth_(options.real("bandwidth") * 1e9),
        flops_(options.real("teraflops") * 1e12),
        link_(options.real("link") * 1e9) {
    if (!(bandwidth_ > 0 && flops_ > 0 && link_ > 0)) {
      throw spw::Failure(SPW_BAD_INPUT, "bandwidth, teraflops and link must be above 0");
    }
  }

  spw_device describe() {
    const std::lock_guard lock(mutex_);
    return {.size = sizeof(spw_device),
            .name = "Simulated GPU",
            .total_bytes = memory_,
            .free_bytes = free_bytes()};
  }

  void* reserve_region(uint64_t bytes) {
    void* address =
        mmap(nullptr, bytes + 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (address == MAP_FAILED) throw spw::Failure(SPW_NO_MEMORY, "no addresses are left");
    const std::lock_guard lock(mutex_);
    regions_[address] = {bytes + 1};
    return address;
  }
  void resize_region(void* address, uint64_t bytes) {
    const std::lock_guard lock(mutex_);
    uint64_t& backed = regions_.at(address).backed;
    if (bytes > backed + free_bytes()) throw spw::Failure(SPW_NO_MEMORY, "it is full");
    backed = bytes;
  }
  void release_region(void* address) {
    const std::lock_guard lock(mutex_);
    munmap(address, regions_.extract(address).mapped().reserved);
  }
  static void* register_memory(void* address, uint64_t /*bytes*/, int32_t /*memory*/) {
    return address;
  }
  static void unregister_memory(void* /*address*/) {}

  static void* create_event() { return new Event; }
  static void destroy_event(void* event) { delete static_cast<Event*>(event); }
  void record_event(int32_t queue, void* event) { *static_cast<Event*>(event) = ends_[queue]; }
  void await_event(int32_t queue, void* event) {
    ends_[queue] = std::max(ends_[queue], static_cast<Event*>(event)->load());
  }
  static bool query_event(void* event, bool block) {
    const Clock::time_point due = *static_cast<Event*>(event);
    // A sleep would end later than a GPU's driver does.
    while (block && Clock::now() < due) std::this_thread::yield();
    return Clock::now() >= due;
  }

  void copy(int32_t queue, const spw_copy& copy) {
    const auto bytes = static_cast<double>(copy.rows * copy.row_bytes);
    occupy(queue, bytes / (copy.direction == SPW_COPY_WITHIN_DEVICE ? bandwidth_ / 2 : link_));
  }

  static void check(const spw_operation& operation) {
    if (operation.name != std::string_view(SPW_ROUTE)) return;
    throw spw::Failure(SPW_UNSUPPORTED, "choosing experts takes real numbers");
  }
  static uint64_t scratch_bytes(const spw_operation& /*operation*/) { return 0; }
  static uint64_t packed_bytes(uint64_t tokens, uint64_t columns, uint64_t /*weight_types*/) {
    return 2 * tokens * columns;
  }
  void run(const spw_run& work) {
    for (const spw_operation& operation : std::span(work.operations, work.operation_count)) {
      occupy(SPW_QUEUE_COMPUTE, seconds_of(operation));
    }
  }

 private:
  struct Region {
    uint64_t reserved = 0;
    uint64_t backed = 0;
  };

  uint64_t free_bytes() const {
    uint64_t bytes = memory_;
    for (const auto& [address, region] : regions_) bytes -= region.backed;
    return bytes;
  }

  void occupy(int32_t queue, double seconds) {
    ends_[queue] = std::max(ends_[queue], Clock::now()) +
                   std::chrono::round<Clock::duration>(std::chrono::duration<double>(seconds));
  }

  // Attention sees only its own pass, since the tables are never copied.
  double seconds_of(const spw_operation& operation) const {
    const std::span operands(operation.operands, operation.operand_count);
    const auto elements = [](const spw_operand& each) {
      return static_cast<double>(each.rows * each.columns);
    };
    const auto tokens = static_cast<double>(operands[0].rows);
    if (operation.name == std::string_view(SPW_PROJECT)) {
      const spw_operand& weights = operands[SPW_PROJECT_WEIGHTS];
      return std::max(static_cast<double>(weights.rows * weights.stride) / bandwidth_,
                      2 * tokens * elements(weights) / flops_);
    }
    double seconds = 0;
    for (const spw_operand& operand : operands) {
      if (operand.type == SPW_TYPE_F32) seconds += elements(operand) * sizeof(float) / bandwidth_;
    }
    if (operation.name != std::string_view(SPW_ATTENTION)) return seconds;
    return seconds + 2 * tokens * elements(operands[0]) / (attention_efficiency * flops_);
  }

  uint64_t memory_;
  double bandwidth_;
  double flops_;
  double link_;
  std::array<Clock::time_point, 2> ends_{};  // of the two queues
  std::mutex mutex_;
  std::map<void*, Region> regions_;
};

// Four fifths of an RTX 3090's rates, on PCIe 4 x16.
constexpr std::array options{
    spw_option{"memory", SPW_OPTION_SIZE, "24GiB", "What it has"},
    spw_option{"bandwidth", SPW_OPTION_REAL, "749", "Of its memory, in GB/s"},
    spw_option{"teraflops", SPW_OPTION_REAL, "57", "Of its matrix products"},
    spw_option{"link", SPW_OPTION_REAL, "25", "In GB/s"}};

}  // namespace
}  // namespace simulated

const spw_plugin* spw_plugin_entry() {
  static constexpr spw_plugin plugin =
      spw::make_plugin<simulated::Gpu>("gpu-simulated", "Takes a GPU's time, and computes nothing",
                                       simulated::options, spw::find_kernels<simulated::Gpu>);
  return &plugin;
}
