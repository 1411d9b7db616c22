// kernels-cpu, posing as GPUs that take every liberty which kernels.h gives them:
// - Queued work is put off until somebody waits for it, though some copies go at once. So a missing
//   fence gives wrong logits.
// - The host cannot touch their memory, and each refuses the addresses and events of another.
// - New memory and scratch hold NaN.
// - A run that differs from an earlier one with its replay key is refused.
#include <dlfcn.h>

#include <array>
#include <deque>
#include <filesystem>
#include <functional>
#include <map>
#include <mutex>
#include <random>

#include "spillway/gpu_choice.hpp"
#include "spillway/kernels.hpp"
#include "spillway/operations.hpp"

namespace lazy {
namespace {

// With this bit, an address is none that the processor takes.
constexpr uintptr_t device_bit = uintptr_t{1} << 62;
constexpr int undefined_byte = 0xFF;

std::byte* other_view(const void* address) {
  return reinterpret_cast<std::byte*>(reinterpret_cast<uintptr_t>(address) ^ device_bit);
}

const spw_plugin& cpu_plugin() {
  const auto build = std::filesystem::canonical("/proc/self/exe").parent_path().parent_path();
  void* library = dlopen((build / "lib/spillway/kernels-cpu.so").c_str(), RTLD_NOW);
  return *reinterpret_cast<decltype(&spw_plugin_entry)>(dlsym(library, "spw_plugin_entry"))();
}

// All that a recording of the run would keep.
size_t fingerprint(const spw_run& work) {
  std::string bytes;
  const auto add = [&](const auto&... fields) {
    (bytes.append(reinterpret_cast<const char*>(&fields), sizeof fields), ...);
  };
  add(work.scratch, work.scratch_bytes);
  for (const spw_operation& operation : std::span(work.operations, work.operation_count)) {
    bytes += operation.name;
    for (const spw_operand& each : std::span(operation.operands, operation.operand_count)) {
      add(each.data, each.rows, each.columns, each.stride, each.type);
    }
    for (const spw_attribute& each : std::span(operation.attributes, operation.attribute_count)) {
      bytes += each.name;
      add(each.value);
    }
  }
  return std::hash<std::string>()(bytes);
}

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
    spw::call(plugin_.create, host.operator->(), values.data(), values.size(), &cpu_);
    spw::call(table_.create_event, cpu_, &end_);
  }
  ~Gpu() {
    table_.destroy_event(cpu_, end_);
    plugin_.destroy(cpu_);
  }

  spw_device describe() {
    const std::lock_guard lock(mutex_);
    spw_device device = device_;
    device.total_bytes = memory_;
    device.free_bytes = memory_ - backed();
    return device;
  }

  void* reserve_region(uint64_t most_bytes) {
    void* region = nullptr;
    spw::call(table_.reserve_region, cpu_, most_bytes, &region);
    return other_view(region);
  }
  void resize_region(void* region, uint64_t bytes) {
    const std::lock_guard lock(mutex_);
    uint64_t& size = regions_[other_view(region)];
    if (bytes > size && backed() + bytes - size + taken_ > memory_) {
      throw spw::Failure(SPW_NO_MEMORY, "the card is full");
    }
    spw::call(table_.resize_region, cpu_, other_view(region), bytes);
    if (bytes > size) std::memset(other_view(region) + size, undefined_byte, bytes - size);
    size = bytes;
  }
  void release_region(void* region) {
    const std::lock_guard lock(mutex_);
    regions_.erase(other_view(region));
    table_.release_region(cpu_, other_view(region));
  }
  static void* register_memory(void* address, uint64_t /*bytes*/, int32_t /*memory*/) {
    return address;
  }
  static void unregister_memory(void* /*address*/) {}

  void* create_event() { return new Point{this}; }
  static void destroy_event(void* event) { delete static_cast<Point*>(event); }
  void record_event(int32_t queue, void* event) {
    const std::lock_guard lock(mutex_);
    own(event) = end_of(queue);
  }
  void await_event(int32_t queue, void* event) {
    const std::lock_guard lock(mutex_);
    queues_[queue].emplace_back([this, point = own(event)] { reach(point); });
  }
  // Whoever only asks gets there in the end.
  bool query_event(void* event, bool block) {
    const std::lock_guard lock(mutex_);
    const Point& point = own(event);
    if (block || ++queries_ % 8 == 0) reach(point);
    return done_[point.queue] >= point.position;
  }

  void copy(int32_t queue, spw_copy copy) {
    if (copy.rows == 0 || copy.row_bytes == 0) return;
    const std::lock_guard lock(mutex_);
    const auto extent = [&](uint64_t stride) { return (copy.rows - 1) * stride + copy.row_bytes; };
    if (copy.direction != SPW_COPY_TO_HOST) {
      copy.destination = on_host(copy.destination, extent(copy.destination_stride));
    }
    if (copy.direction != SPW_COPY_TO_DEVICE) {
      copy.source = on_host(copy.source, extent(copy.source_stride));
    }
    queues_[queue].emplace_back(
        [this, copy] { spw::call(table_.copy, cpu_, SPW_QUEUE_COMPUTE, &copy); });
    if (queue == SPW_QUEUE_COPY && random_() % 4 == 0) reach(end_of(queue));
  }

  void check(const spw_operation& operation) { spw::call(table_.check, cpu_, &operation); }
  uint64_t scratch_bytes(const spw_operation& operation) {
    return table_.scratch_bytes(cpu_, &operation);
  }
  // Cards of different generations lay out their workspaces differently.
  uint64_t packed_bytes(uint64_t tokens, uint64_t columns, uint64_t weight_types) {
    return table_.packed_bytes(cpu_, tokens, columns, weight_types) + 512 * uint64_t{device_.gpu};
  }

  void run(spw_run work) {
    const std::lock_guard lock(mutex_);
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
    if (work.replay_key != 0) {
      const size_t now = fingerprint(work);
      if (recorded_.emplace(work.replay_key, now).first->second != now) {
        throw spw::Failure(SPW_FAILED, "a run differs from an earlier one with its replay key");
      }
    }
    if (work.scratch_bytes > 0) work.scratch = on_host(work.scratch, work.scratch_bytes);
    for (const spw_operation& next : std::span(work.operations, work.operation_count)) {
      if (scratch_bytes(next) > work.scratch_bytes) {
        throw spw::Failure(SPW_FAILED, std::string("the scratch is too small for ") + next.name);
      }
      spw::Operation kept{next.name,
                          {next.operands, next.operands + next.operand_count},
                          {next.attributes, next.attributes + next.attribute_count}};
      for (spw_operand& operand : kept.operands) {
        if (operand.data != nullptr && operand.rows > 0) operand.data = on_host(operand.data, 0);
      }
      queues_[SPW_QUEUE_COMPUTE].emplace_back(
          [this, work, kept = std::move(kept)] { carry_out(kept, work); });
    }
  }

 private:
  struct Point {
    const Gpu* owner = nullptr;
    int32_t queue = SPW_QUEUE_COMPUTE;
    uint64_t position = 0;
  };

  uint64_t backed() const {
    uint64_t bytes = 0;
    for (const auto& region : regions_) bytes += region.second;
    return bytes;
  }
  Point end_of(int32_t queue) const { return {this, queue, done_[queue] + queues_[queue].size()}; }
  Point& own(void* event) const {
    Point& point = *static_cast<Point*>(event);
    if (point.owner != this) throw spw::Failure(SPW_FAILED, "the event is another GPU's");
    return point;
  }
  void* on_host(const void* address, uint64_t bytes) const {
    std::byte* const first = other_view(address);
    auto region = regions_.upper_bound(first);
    if (region != regions_.begin() && (--region)->first + region->second >= first + bytes) {
      return first;
    }
    throw spw::Failure(SPW_FAILED, "an address is not this GPU's");
  }

  void carry_out(spw::Operation operation, spw_run work) {
    std::deque<std::vector<void*>> tables;
    for (spw_operand& operand : operation.operands) {
      if (operand.type != SPW_TYPE_ADDRESS) continue;
      void** const first = static_cast<void**>(operand.data);
      auto& table = tables.emplace_back(first, first + operand.rows * operand.columns);
      for (void*& address : table) address = address == nullptr ? nullptr : on_host(address, 0);
      operand.data = table.data();
    }
    const spw_operation view = operation.view();
    std::fill_n(static_cast<uint8_t*>(work.scratch), scratch_bytes(view), undefined_byte);
    work.operations = &view;
    work.operation_count = 1;
    spw::call(table_.run, cpu_, &work);
    spw::call(table_.record_event, cpu_, SPW_QUEUE_COMPUTE, end_);
  }

  void reach(const Point& point) {
    auto& queue = queues_[point.queue];
    for (; done_[point.queue] < point.position; ++done_[point.queue]) {
      queue.front()();
      queue.pop_front();
    }
  }

  const spw_plugin& plugin_ = cpu_plugin();
  const spw_kernels& table_ =
      *static_cast<const spw_kernels*>(plugin_.find_interface(SPW_KERNELS_INTERFACE));
  void* cpu_ = nullptr;
  void* end_ = nullptr;
  spw_device device_{sizeof device_};
  uint64_t memory_;

  std::mutex mutex_;
  std::map<const std::byte*, uint64_t> regions_;  // with their sizes
  std::map<uint64_t, size_t> recorded_;           // the fingerprint of each replay key
  std::array<std::deque<std::function<void()>>, 2> queues_;
  std::array<uint64_t, 2> done_{};
  std::minstd_rand random_{1};
  uint64_t taken_ = 0;
  uint64_t runs_to_fault_ = 0;
  uint64_t queries_ = 0;
};

constexpr std::array lazy_options{
    spw_option{"gpu", SPW_OPTION_TEXT, "auto", "As in kernels-cuda"},
    spw_option{"gpus", SPW_OPTION_INTEGER, "1", "How many the machine has"},
    spw_option{"others_are_busy", SPW_OPTION_FLAG, "false", "None but GPU 0 can start"},
    spw_option{"memory", SPW_OPTION_SIZE, "1GiB", "What it has"},
    spw_option{"others_fail", SPW_OPTION_FLAG, "false", "None but GPU 0 can run its first kernel"}};

}  // namespace
}  // namespace lazy

const spw_plugin* spw_plugin_entry() {
  static constexpr spw_plugin plugin = spw::make_plugin<lazy::Gpu>(
      "lazy-gpu", "The CPU, posing as GPUs", lazy::lazy_options, spw::find_kernels<lazy::Gpu>);
  return &plugin;
}
