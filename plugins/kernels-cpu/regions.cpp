#include "regions.hpp"

#include <sys/resource.h>

namespace cpu {
namespace {

// Linux places no mapping here by itself, whatever the stack's limit.
constexpr uint64_t sparse_start = uint64_t{1} << 40;
constexpr uint64_t sparse_end = uint64_t{16} << 40;
constexpr uint64_t least_sparse_bytes = 16 << 20;

// False, with errno set, when the addresses are taken or `ulimit -v` is reached.
bool map_at(std::byte* address, uint64_t bytes, int protection) {
  return mmap(address, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1,
              0) == address;
}

// `ulimit -v` counts reserved addresses as memory. Under it, a large region reserves none: it takes
// a stretch of unused ones that is longer than the limit, and maps its first page to tell other
// instances. Returns that page, or null.
std::byte* claim_stretch(uint64_t most_bytes) {
  rlimit limit{};
  getrlimit(RLIMIT_AS, &limit);
  if (most_bytes < least_sparse_bytes || limit.rlim_cur >= sparse_end) return nullptr;
  const uint64_t length =
      spw::round_up(limit.rlim_cur + 1, spw::huge_page_bytes) + spw::huge_page_bytes;
  for (uint64_t start = sparse_start; start + length <= sparse_end; start += length) {
    auto* claim = reinterpret_cast<std::byte*>(start);
    if (map_at(claim, spw::page_bytes, PROT_NONE)) return claim;
  }
  return nullptr;
}

bool grow(std::byte* added, uint64_t bytes, bool sparse) {
  if (!sparse) return mprotect(added, bytes, PROT_READ | PROT_WRITE) == 0;
  if (!map_at(added, bytes, PROT_READ | PROT_WRITE)) return false;
  madvise(added, bytes, MADV_HUGEPAGE);
  return true;
}

bool shrink(std::byte* removed, uint64_t bytes, bool sparse) {
  if (sparse) return munmap(removed, bytes) == 0;
  madvise(removed, bytes, MADV_DONTNEED);
  return mprotect(removed, bytes, PROT_NONE) == 0;
}

}  // namespace

Regions::~Regions() {
  while (!regions_.empty()) release(regions_.begin()->first);
}

void* Regions::reserve(uint64_t most_bytes) {
  if (std::byte* claim = claim_stretch(most_bytes)) {
    void* start = claim + spw::huge_page_bytes;
    const std::lock_guard lock(mutex_);
    regions_[start] = {.claim = claim, .most_bytes = most_bytes};
    return start;
  }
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
  regions_[start] = {.addresses = std::move(addresses), .most_bytes = most_bytes};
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
  const auto change = backed > region.backed_bytes ? grow : shrink;
  if (high > low && !change(changed, high - low, region.claim != nullptr)) {
    throw spw::Failure(SPW_NO_MEMORY, "cannot allocate " + std::to_string(bytes) +
                                          " bytes of RAM: " + spw::error_text());
  }
  region.backed_bytes = backed;
}

void Regions::release(void* address) {
  const std::lock_guard lock(mutex_);
  const auto entry = regions_.extract(address);
  if (entry.empty() || entry.mapped().claim == nullptr) return;
  munmap(entry.mapped().claim, spw::huge_page_bytes + entry.mapped().backed_bytes);
}

}  // namespace cpu
