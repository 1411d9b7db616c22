#include "plugin/kernel_set.hpp"

namespace spillway {

spw_device KernelSet::describe() const {
  spw_device device{};
  device.size = sizeof device;
  plugin_.call(table_.describe, &device);
  device.name[sizeof device.name - 1] = '\0';
  return device;
}

void* KernelSet::register_memory(void* address, uint64_t bytes, int32_t memory) {
  void* device_address = nullptr;
  plugin_.call(table_.register_memory, address, bytes, memory, &device_address);
  return device_address;
}

void KernelSet::finish(int32_t queue) {
  Event end(*this);
  end.record(queue);
  end.wait();
}

void KernelSet::run(std::span<const spw_operation> operations, std::span<std::byte> scratch,
                    uint64_t replay_key) {
  const spw_run run{sizeof(spw_run), operations.data(), operations.size(),
                    scratch.data(),  scratch.size(),    replay_key};
  plugin_.call(table_.run, &run);
}

Region::Region(KernelSet& kernels, uint64_t most_bytes) : kernels_(kernels) {
  kernels.plugin().call(kernels.table().reserve_region, std::max<uint64_t>(most_bytes, 1),
                        &address_);
}

Region::~Region() { kernels_.table().release_region(kernels_.plugin().self(), address_); }

void Region::resize(uint64_t bytes) {
  if (bytes == bytes_) return;
  kernels_.plugin().call(kernels_.table().resize_region, address_, bytes);
  bytes_ = bytes;
}

Event::Event(KernelSet& kernels) : kernels_(kernels) {
  kernels.plugin().call(kernels.table().create_event, &event_);
}

Event::~Event() { kernels_.table().destroy_event(kernels_.plugin().self(), event_); }

bool Event::reached(bool block) {
  int32_t over = 0;
  kernels_.plugin().call(kernels_.table().query_event, event_, block ? 1 : 0, &over);
  return over != 0;
}

}  // namespace spillway
