// spw.kernels/1 with exceptions and owners. The rules of kernels.h apply.
#pragma once

#include <cstddef>
#include <span>

#include "plugin/plugin.hpp"
#include "spillway/kernels.h"

namespace spillway {

// `rows` runs of `row_bytes`; the strides matter only for several rows.
inline spw_copy make_copy(int32_t direction, void* destination, const void* source,
                          uint64_t row_bytes, uint64_t rows = 1, uint64_t destination_stride = 0,
                          uint64_t source_stride = 0) {
  return {sizeof(spw_copy),
          direction,
          destination,
          source,
          row_bytes,
          rows,
          rows > 1 ? destination_stride : row_bytes,
          rows > 1 ? source_stride : row_bytes};
}

class KernelSet {
 public:
  explicit KernelSet(const Plugin& plugin)
      : plugin_(plugin), table_(plugin.table<spw_kernels>(SPW_KERNELS_INTERFACE)) {}
  KernelSet(const KernelSet&) = delete;
  KernelSet& operator=(const KernelSet&) = delete;

  const Plugin& plugin() const { return plugin_; }
  const spw_kernels& table() const { return table_; }

  spw_device describe() const;
  bool is_cpu() const { return (describe().flags & SPW_DEVICE_IS_HOST) != 0; }

  // Returns the address at which the device sees the memory.
  void* register_memory(void* address, uint64_t bytes, int32_t memory = SPW_MEMORY_HOST);
  void unregister_memory(void* address) { table_.unregister_memory(plugin_.self(), address); }

  void copy(int32_t queue, const spw_copy& copy) { plugin_.call(table_.copy, queue, &copy); }
  // Waits for all that is in the queue.
  void finish(int32_t queue);

  void check(const spw_operation& operation) const { plugin_.call(table_.check, &operation); }
  uint64_t scratch_bytes(const spw_operation& operation) const {
    return table_.scratch_bytes(plugin_.self(), &operation);
  }
  uint64_t packed_bytes(uint64_t tokens, uint64_t columns, uint64_t weight_types) const {
    return table_.packed_bytes(plugin_.self(), tokens, columns, weight_types);
  }
  void run(std::span<const spw_operation> operations, std::span<std::byte> scratch,
           uint64_t replay_key = 0);

 private:
  Plugin plugin_;
  const spw_kernels& table_;
};

// Device memory that can grow and shrink without moving. It starts empty.
class Region {
 public:
  Region(KernelSet& kernels, uint64_t most_bytes);
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;
  ~Region();

  std::byte* data() const { return static_cast<std::byte*>(address_); }
  uint64_t size() const { return bytes_; }
  void resize(uint64_t bytes);

 private:
  KernelSet& kernels_;
  void* address_ = nullptr;
  uint64_t bytes_ = 0;
};

class Event {
 public:
  explicit Event(KernelSet& kernels);
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;
  ~Event();

  void record(int32_t queue) {
    kernels_.plugin().call(kernels_.table().record_event, queue, event_);
  }
  // Later work in `queue` waits for it.
  void await_in(int32_t queue) {
    kernels_.plugin().call(kernels_.table().await_event, queue, event_);
  }
  bool reached(bool block = false);
  void wait() { reached(true); }

 private:
  KernelSet& kernels_;
  void* event_ = nullptr;
};

}  // namespace spillway
