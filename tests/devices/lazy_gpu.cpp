// kernels-cpu, posing as GPUs that put off all queued work until somebody waits for it. So a
// missing fence gives wrong logits every time. Each refuses the addresses and events of another.
#include <dlfcn.h>

#include <array>
#include <deque>
#include <filesystem>
#include <functional>
#include <map>
#include <mutex>

#include "spillway/gpu_choice.hpp"
#include "spillway/kernels.h"
#include "spillway/operations.hpp"
#include "spillway/sized.hpp"

namespace lazy {
namespace {

const spw_plugin& cpu_plugin() {
  const auto build = std::filesystem::canonical("/proc/self/exe").parent_path().parent_path();
  void* library = dlopen((build / "lib/spillway/kernels-cpu.so").c_str(), RTLD_NOW);
  return *reinterpret_cast<decltype(&spw_plugin_entry)>(dlsym(library, "spw_plugin_entry"))();
}

class Gpu;

struct Point {
  const Gpu* owner = nullptr;
  int32_t queue = SPW_QUEUE_COMPUTE;
  uint64_t position = 0;
};

class Gpu {
 public:
  Gpu(spw::Host host, const spw::Options& options) : memory_(options.integer("memory")) {
    const std::vector<int> capabilities(options.integer("gpus"), 86);
    device_.gpu = spw::choose_gpu(options.text("gpu"), capabilities, 75);
    if (options.text("gpu") == "auto") device_.other_gpus = (1U << capabilities.size()) - 2;
    if (device_.gpu > 0 && options.flag("others_are_busy")) {
      throw spw::Failure(SPW_NO_MEMORY, "other programs hold its memory");
    }
    runs_to_fault_ = device_.gpu > 0 && options.flag("others_fail") ? 1 : 0;
    std::snprintf(device_.name, sizeof device_.name, "Lazy GPU");
    const std::array values{spw_option_value{"threads", 1, 0, ""},
                            spw_option_value{"instructions", 0, 0, "auto"},
                            spw_option_value{"simulate_link", 0, 0, ""}};
    spw::call(plugin_.create, host.operator->(), values.data(), values.size(), &cpu);
    spw::call(table.create_event, cpu, &end_);
  }
  ~Gpu() {
    table.destroy_event(cpu, end_);
    plugin_.destroy(cpu);
  }

  spw_device describe() {
    device_.total_bytes = memory_;
    device_.free_bytes = memory_ - backed();
    return device_;
  }

  void resize(void* region, uint64_t bytes) {
    uint64_t& size = regions[static_cast<std::byte*>(region)];
    if (bytes > size && backed() + bytes - size + taken_ > memory_) {
      throw spw::Failure(SPW_NO_MEMORY, "the card is full");
    }
    spw::call(table.resize_region, cpu, region, bytes);
    size = bytes;
  }

  void record(int32_t queue, Point& event) {
    own(event) = {this, queue, done_[queue] + queues_[queue].size()};
  }
  void await(int32_t queue, Point& event) {
    queues_[queue].emplace_back([this, point = own(event)] { reach(point); });
  }
  // Whoever only asks gets there in the end.
  bool query(Point& event, bool block) {
    if (block || ++queries_ % 8 == 0) reach(own(event));
    return done_[event.queue] >= event.position;
  }

  void copy(int32_t queue, const spw_copy& copy) {
    if (copy.rows == 0 || copy.row_bytes == 0) return;
    if (copy.direction != SPW_COPY_TO_HOST) require_own(copy.destination);
    if (copy.direction != SPW_COPY_TO_DEVICE) require_own(copy.source);
    queues_[queue].emplace_back(
        [this, copy] { spw::call(table.copy, cpu, SPW_QUEUE_COMPUTE, &copy); });
  }

  void run(const spw_run& work) {
    // An empty run's key says which of the later ones fails, and its scratch how much memory
    // another program takes.
    if (work.operation_count == 0) {
      runs_to_fault_ = work.replay_key;
      taken_ = work.scratch_bytes;
      return;
    }
    if (runs_to_fault_ > 0 && --runs_to_fault_ == 0) {
      throw spw::Failure(SPW_FAILED, "GPU " + std::to_string(device_.gpu) + " was made to fail");
    }
    if (work.scratch_bytes > 0) require_own(work.scratch);
    for (const spw_operation& next : std::span(work.operations, work.operation_count)) {
      spw::Operation kept{next.name,
                          {next.operands, next.operands + next.operand_count},
                          {next.attributes, next.attributes + next.attribute_count}};
      for (const spw_operand& operand : kept.operands) {
        if (operand.data != nullptr && operand.rows > 0) require_own(operand.data);
      }
      queues_[SPW_QUEUE_COMPUTE].emplace_back(
          [this, work, kept = std::move(kept)] { carry_out(kept, work); });
    }
  }

  std::mutex mutex;
  const spw_kernels& table =
      *static_cast<const spw_kernels*>(cpu_plugin().find_interface(SPW_KERNELS_INTERFACE));
  void* cpu = nullptr;
  std::map<const std::byte*, uint64_t> regions;

 private:
  uint64_t backed() const {
    uint64_t bytes = 0;
    for (const auto& region : regions) bytes += region.second;
    return bytes;
  }
  Point& own(Point& event) const {
    if (event.owner != this) throw spw::Failure(SPW_FAILED, "the event is another GPU's");
    return event;
  }
  void require_own(const void* address) const {
    const auto* byte = static_cast<const std::byte*>(address);
    auto region = regions.upper_bound(byte);
    if (region != regions.begin() && (--region)->first + region->second >= byte) return;
    throw spw::Failure(SPW_FAILED, "an address is not this GPU's");
  }

  void carry_out(const spw::Operation& operation, spw_run work) {
    for (const spw_operand& operand : operation.operands) {
      if (operand.type != SPW_TYPE_ADDRESS) continue;
      for (const void* address :
           std::span(static_cast<void**>(operand.data), operand.rows * operand.columns)) {
        if (address != nullptr) require_own(address);
      }
    }
    const spw_operation view = operation.view();
    work.operations = &view;
    work.operation_count = 1;
    spw::call(table.run, cpu, &work);
    spw::call(table.record_event, cpu, SPW_QUEUE_COMPUTE, end_);
  }

  void reach(const Point& point) {
    auto& queue = queues_[point.queue];
    for (; done_[point.queue] < point.position; ++done_[point.queue]) {
      queue.front()();
      queue.pop_front();
    }
  }

  const spw_plugin& plugin_ = cpu_plugin();
  spw_device device_{sizeof device_};
  uint64_t memory_;
  uint64_t taken_ = 0;
  uint64_t runs_to_fault_ = 0;
  uint64_t queries_ = 0;
  void* end_ = nullptr;
  std::array<std::deque<std::function<void()>>, 2> queues_;
  std::array<uint64_t, 2> done_{};
};

template <class Work>
spw_status with_gpu(void* self, spw_error* error, const Work& work) {
  Gpu& gpu = *static_cast<Gpu*>(self);
  const std::lock_guard lock(gpu.mutex);
  return spw::guard(error, [&] { work(gpu); });
}

Point& point(void* event) { return *static_cast<Point*>(event); }

constexpr spw_kernels lazy_table{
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
          return with_gpu(self, error, [&](Gpu& gpu) {
            spw::call(gpu.table.reserve_region, gpu.cpu, most_bytes, region);
          });
        },
    .resize_region =
        [](void* self, void* region, uint64_t bytes, spw_error* error) {
          return with_gpu(self, error, [&](Gpu& gpu) { gpu.resize(region, bytes); });
        },
    .release_region =
        [](void* self, void* region) {
          spw_error ignored;
          with_gpu(self, &ignored, [&](Gpu& gpu) {
            gpu.regions.erase(static_cast<std::byte*>(region));
            gpu.table.release_region(gpu.cpu, region);
          });
        },
    .register_memory = [](void*, void* address, uint64_t, int32_t, void** device_address,
                          spw_error*) -> spw_status {
      *device_address = address;
      return SPW_OK;
    },
    .unregister_memory = [](void*, void*) {},
    .create_event =
        [](void* self, void** event, spw_error* error) {
          return with_gpu(self, error, [&](Gpu& gpu) { *event = new Point{&gpu}; });
        },
    .destroy_event = [](void*, void* event) { delete &point(event); },
    .record_event =
        [](void* self, int32_t queue, void* event, spw_error* error) {
          return with_gpu(self, error, [&](Gpu& gpu) { gpu.record(queue, point(event)); });
        },
    .await_event =
        [](void* self, int32_t queue, void* event, spw_error* error) {
          return with_gpu(self, error, [&](Gpu& gpu) { gpu.await(queue, point(event)); });
        },
    .query_event =
        [](void* self, void* event, int32_t block, int32_t* reached, spw_error* error) {
          return with_gpu(self, error,
                          [&](Gpu& gpu) { *reached = gpu.query(point(event), block != 0); });
        },
    .copy =
        [](void* self, int32_t queue, const spw_copy* copy, spw_error* error) {
          return with_gpu(self, error, [&](Gpu& gpu) { gpu.copy(queue, spw::read_sized(copy)); });
        },
    .check =
        [](void* self, const spw_operation* operation, spw_error* error) {
          const Gpu& gpu = *static_cast<Gpu*>(self);
          return gpu.table.check(gpu.cpu, operation, error);
        },
    .scratch_bytes =
        [](void* self, const spw_operation* operation) {
          const Gpu& gpu = *static_cast<Gpu*>(self);
          return gpu.table.scratch_bytes(gpu.cpu, operation);
        },
    .packed_bytes =
        [](void* self, uint64_t tokens, uint64_t columns, uint64_t weight_types) {
          // Cards of different generations lay out their workspaces differently.
          Gpu& gpu = *static_cast<Gpu*>(self);
          const std::lock_guard lock(gpu.mutex);
          return gpu.table.packed_bytes(gpu.cpu, tokens, columns, weight_types) +
                 512 * uint64_t{gpu.describe().gpu};
        },
    .run =
        [](void* self, const spw_run* run, spw_error* error) {
          return with_gpu(self, error, [&](Gpu& gpu) { gpu.run(spw::read_sized(run)); });
        }};

constexpr std::array lazy_options{
    spw_option{"gpu", SPW_OPTION_TEXT, "auto", "As in kernels-cuda"},
    spw_option{"gpus", SPW_OPTION_INTEGER, "3", "How many the machine has"},
    spw_option{"others_are_busy", SPW_OPTION_FLAG, "false", "None but GPU 0 can start"},
    spw_option{"memory", SPW_OPTION_SIZE, "24MiB", "What it has"},
    spw_option{"others_fail", SPW_OPTION_FLAG, "false", "None but GPU 0 can run its first kernel"}};

}  // namespace
}  // namespace lazy

const spw_plugin* spw_plugin_entry() {
  static constexpr spw_plugin plugin = spw::make_plugin<lazy::Gpu>(
      "lazy-gpu", "The CPU, posing as GPUs", lazy::lazy_options, [](const char* id) -> const void* {
        return std::string_view(id) == SPW_KERNELS_INTERFACE ? &lazy::lazy_table : nullptr;
      });
  return &plugin;
}
