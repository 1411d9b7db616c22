#include "plugin/pages.hpp"

#include <sys/mman.h>

#include <atomic>

#include "base/log.hpp"
#include "base/units.hpp"
#include "plugin/kernel_set.hpp"

namespace spillway {

uint64_t PageSource::footprint(uint64_t bytes) const {
  return plugin_ ? table_->footprint(plugin_->self(), bytes) : spw::round_up(bytes, page_bytes);
}

void* PageSource::allocate(uint64_t bytes) const {
  void* address = nullptr;
  if (plugin_) {
    plugin_->call(table_->allocate, bytes, &address);
    return address;
  }
  address = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (address == MAP_FAILED) {
    throw Failure(SPW_NO_MEMORY, fmt::format("cannot allocate {} of RAM", binary_size(bytes)));
  }
  madvise(address, bytes, MADV_HUGEPAGE);
  return address;
}

void PageSource::free(void* address, uint64_t bytes) const {
  if (plugin_) {
    table_->free(plugin_->self(), address, bytes);
  } else {
    munmap(address, bytes);
  }
}

Pages::Pages(uint64_t bytes, PageSource source)
    : source_(std::move(source)),
      asked_bytes_(std::max(bytes, page_bytes)),
      data_(static_cast<std::byte*>(source_.allocate(asked_bytes_))) {}

Pages::~Pages() {
  for (; !pinned_by_.empty(); pinned_by_.pop_back()) pinned_by_.back()->unregister_memory(data_);
  source_.free(data_, asked_bytes_);
}

std::optional<std::string> Pages::pin(KernelSet& device) {
  try {
    device.register_memory(data_, size());
  } catch (const Failure& failure) {
    return failure.what();
  }
  pinned_by_.push_back(&device);
  return std::nullopt;
}

void pin_or_warn(Pages& pages, KernelSet& device) {
  static std::atomic_flag warned;
  const auto problem = pages.pin(device);
  if (problem && !warned.test_and_set()) {
    warn("some RAM could not be pinned, and crosses the link more slowly: {}", *problem);
  }
}

}  // namespace spillway
