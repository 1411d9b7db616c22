// A kernel set that computes nothing and moves no byte, but takes as long as a GPU of the given
// rates would. It shows how well the scheduler keeps several cards busy with a dense model.
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <map>
#include <mutex>
#include <thread>

#include "spillway/kernels.h"
#include "spillway/plugin.hpp"
#include "spillway/sized.hpp"

namespace simulated {
namespace {

using Clock = std::chrono::steady_clock;
using Event = Clock::time_point;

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

  spw_device describe() const {
    spw_device device{.size = sizeof device, .name = "Simulated GPU", .total_bytes = memory_};
    device.free_bytes = memory_;
    for (const auto& [address, region] : regions_) device.free_bytes -= region.backed;
    return device;
  }

  void* reserve(uint64_t bytes) {
    void* address =
        mmap(nullptr, bytes + 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (address == MAP_FAILED) throw spw::Failure(SPW_NO_MEMORY, "no addresses are left");
    regions_[address] = {bytes + 1};
    return address;
  }
  void resize(void* address, uint64_t bytes) {
    uint64_t& backed = regions_.at(address).backed;
    if (bytes > backed + describe().free_bytes) throw spw::Failure(SPW_NO_MEMORY, "it is full");
    backed = bytes;
  }
  void release(void* address) { munmap(address, regions_.extract(address).mapped().reserved); }

  void copy(int32_t queue, const spw_copy& copy) {
    const auto bytes = static_cast<double>(copy.rows * copy.row_bytes);
    occupy(queue, bytes / (copy.direction == SPW_COPY_WITHIN_DEVICE ? bandwidth_ / 2 : link_));
  }
  void run(const spw_run& work) {
    for (const spw_operation& operation : std::span(work.operations, work.operation_count)) {
      occupy(SPW_QUEUE_COMPUTE, seconds_of(operation));
    }
  }

  std::mutex mutex;
  std::array<Event, 2> ends{};  // of the two queues

 private:
  struct Region {
    uint64_t reserved = 0;
    uint64_t backed = 0;
  };

  void occupy(int32_t queue, double seconds) {
    ends[queue] = std::max(ends[queue], Clock::now()) +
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
  std::map<void*, Region> regions_;
};

template <class Work>
spw_status with_gpu(void* self, spw_error* error, const Work& work) {
  Gpu& gpu = *static_cast<Gpu*>(self);
  const std::lock_guard lock(gpu.mutex);
  return spw::guard(error, [&] { work(gpu); });
}

Event& time_of(void* event) { return *static_cast<Event*>(event); }

spw_status query_event(void* self, void* event, int32_t block, int32_t* reached, spw_error* error) {
  Event due;
  const spw_status status = with_gpu(self, error, [&](Gpu&) { due = time_of(event); });
  // A sleep would end later than a GPU's driver does.
  while (block != 0 && Clock::now() < due) std::this_thread::yield();
  *reached = Clock::now() >= due ? 1 : 0;
  return status;
}

constexpr spw_kernels table{
    .size = sizeof(spw_kernels),
    .describe =
        [](void* self, spw_device* device, spw_error* error) {
          return with_gpu(self, error, [&](Gpu& gpu) {
            const spw_device ours = gpu.describe();
            spw::copy_sized(device, &ours);
          });
        },
    .reserve_region =
        [](void* self, uint64_t most_bytes, void** region, spw_error* error) {
          return with_gpu(self, error, [&](Gpu& gpu) { *region = gpu.reserve(most_bytes); });
        },
    .resize_region =
        [](void* self, void* region, uint64_t bytes, spw_error* error) {
          return with_gpu(self, error, [&](Gpu& gpu) { gpu.resize(region, bytes); });
        },
    .release_region =
        [](void* self, void* region) {
          spw_error ignored;
          with_gpu(self, &ignored, [&](Gpu& gpu) { gpu.release(region); });
        },
    .register_memory = [](void*, void* address, uint64_t, int32_t, void** device_address,
                          spw_error*) -> spw_status {
      *device_address = address;
      return SPW_OK;
    },
    .unregister_memory = [](void*, void*) {},
    .create_event = [](void*, void** event,
                       spw_error* error) { return spw::guard(error, [&] { *event = new Event; }); },
    .destroy_event = [](void*, void* event) { delete &time_of(event); },
    .record_event =
        [](void* self, int32_t queue, void* event, spw_error* error) {
          return with_gpu(self, error, [&](Gpu& gpu) { time_of(event) = gpu.ends[queue]; });
        },
    .await_event =
        [](void* self, int32_t queue, void* event, spw_error* error) {
          return with_gpu(self, error, [&](Gpu& gpu) {
            gpu.ends[queue] = std::max(gpu.ends[queue], time_of(event));
          });
        },
    .query_event = query_event,
    .copy =
        [](void* self, int32_t queue, const spw_copy* copy, spw_error* error) {
          return with_gpu(self, error, [&](Gpu& gpu) { gpu.copy(queue, spw::read_sized(copy)); });
        },
    .check =
        [](void*, const spw_operation* operation, spw_error* error) {
          return spw::guard(error, [&] {
            if (operation->name != std::string_view(SPW_ROUTE)) return;
            throw spw::Failure(SPW_UNSUPPORTED, "choosing experts takes real numbers");
          });
        },
    .scratch_bytes = [](void*, const spw_operation*) -> uint64_t { return 0; },
    .packed_bytes = [](void*, uint64_t tokens, uint64_t columns, uint64_t) -> uint64_t {
      return 2 * tokens * columns;
    },
    .run =
        [](void* self, const spw_run* run, spw_error* error) {
          return with_gpu(self, error, [&](Gpu& gpu) { gpu.run(spw::read_sized(run)); });
        }};

// Four fifths of an RTX 3090's rates, on PCIe 4 x16.
constexpr std::array options{
    spw_option{"memory", SPW_OPTION_SIZE, "24GiB", "What it has"},
    spw_option{"bandwidth", SPW_OPTION_REAL, "749", "Of its memory, in GB/s"},
    spw_option{"teraflops", SPW_OPTION_REAL, "57", "Of its matrix products"},
    spw_option{"link", SPW_OPTION_REAL, "25", "In GB/s"}};

}  // namespace
}  // namespace simulated

const spw_plugin* spw_plugin_entry() {
  static constexpr spw_plugin plugin = spw::make_plugin<simulated::Gpu>(
      "gpu-simulated", "Takes a GPU's time, and computes nothing", simulated::options,
      [](const char* id) -> const void* {
        return std::string_view(id) == SPW_KERNELS_INTERFACE ? &simulated::table : nullptr;
      });
  return &plugin;
}
