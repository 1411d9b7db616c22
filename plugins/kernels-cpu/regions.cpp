#include "regions.hpp"

namespace cpu {

void* Regions::reserve(uint64_t most_bytes) {
  const uint64_t alignment =
      most_bytes < spw::huge_page_bytes ? spw::page_bytes : spw::huge_page_bytes;
  spw::Mapping addresses(std::min(most_bytes, UINT64_MAX / 2) + alignment, PROT_NONE,
                         MAP_PRIVATE | MAP_ANONYMOUS);
  if (!addresses) {
    throw spw::Failure(SPW_NO_MEMORY, "cannot reserve " + std::to_string(most_bytes) +
                                          " bytes of addresses: " + spw::error_text() +
                                          ". Raise `ulimit -v`, or give a lower --ram.");
  }
  madvise(addresses.data(), addresses.range().size(), MADV_HUGEPAGE);
  const auto first = reinterpret_cast<uintptr_t>(addresses.data());
  void* start = addresses.data() + (spw::round_up(first, alignment) - first);
  const std::lock_guard lock(mutex_);
  regions_[start] = {std::move(addresses), most_bytes};
  return start;
}

void Regions::resize(void* address, uint64_t bytes) {
  const std::lock_guard lock(mutex_);
  Region& region = regions_.at(address);
  if (bytes > region.most_bytes) {
    throw spw::Failure(SPW_NO_MEMORY, "a region of at most " + std::to_string(region.most_bytes) +
                                          " bytes cannot grow to " + std::to_string(bytes));
  }
  const uint64_t backed = spw::round_up(bytes, spw::page_bytes);
  const auto [low, high] = std::minmax(backed, region.backed_bytes);
  std::byte* changed = static_cast<std::byte*>(address) + low;
  const bool grows = backed > region.backed_bytes;
  if (!grows) madvise(changed, high - low, MADV_DONTNEED);
  if (mprotect(changed, high - low, grows ? PROT_READ | PROT_WRITE : PROT_NONE) != 0) {
    throw spw::Failure(SPW_NO_MEMORY, "cannot allocate " + std::to_string(bytes) +
                                          " bytes of RAM: " + spw::error_text());
  }
  region.backed_bytes = backed;
}

void Regions::release(void* address) {
  const std::lock_guard lock(mutex_);
  regions_.erase(address);
}

}  // namespace cpu
