#include "regions.hpp"

#include <dlfcn.h>

#include <algorithm>

namespace spw::cuda {
namespace {

// A chunk is mapped and freed whole. Large ones fill a card sooner, and small ones leave less
// unused after a region has shrunk.
constexpr uint64_t large_region_bytes = 512 * mebibyte;
constexpr uint64_t large_chunk_bytes = 16 * mebibyte;

template <class Function>
void find_in_driver(Function& function, const char* name) {
  function = reinterpret_cast<Function>(dlsym(dlopen("libcuda.so.1", RTLD_LAZY), name));
  if (function == nullptr) {
    throw Failure(SPW_UNSUPPORTED, std::string("the NVIDIA driver lacks ") + name);
  }
}

}  // namespace

Regions::Driver::Driver() {
  find_in_driver(error_string, "cuGetErrorString");
  find_in_driver(granularity, "cuMemGetAllocationGranularity");
  find_in_driver(reserve, "cuMemAddressReserve");
  find_in_driver(unreserve, "cuMemAddressFree");
  find_in_driver(create, "cuMemCreate");
  find_in_driver(release, "cuMemRelease");
  find_in_driver(map, "cuMemMap");
  find_in_driver(unmap, "cuMemUnmap");
  find_in_driver(set_access, "cuMemSetAccess");
}

Regions::Regions(const Gpu& gpu) {
  properties_.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties_.location = {CU_MEM_LOCATION_TYPE_DEVICE, gpu.ordinal};
  if (driver_.granularity(&granule_bytes_, &properties_, CU_MEM_ALLOC_GRANULARITY_RECOMMENDED) !=
      CUDA_SUCCESS) {
    throw Failure(SPW_UNSUPPORTED, "the GPU does not offer virtual memory management");
  }
}

Regions::~Regions() {
  while (!regions_.empty()) release(reinterpret_cast<void*>(regions_.begin()->first));
}

void Regions::require_driver(CUresult status, const char* action, uint64_t bytes) const {
  if (status == CUDA_SUCCESS) return;
  const char* cause = nullptr;
  driver_.error_string(status, &cause);
  throw Failure(status == CUDA_ERROR_OUT_OF_MEMORY ? SPW_NO_MEMORY : SPW_FAILED,
                std::string("cannot ") + action + " " + std::to_string(divide_up(bytes, mebibyte)) +
                    " MiB on the GPU: " + (cause != nullptr ? cause : "unknown error"));
}

void* Regions::reserve(uint64_t most_bytes) {
  most_bytes = round_up(std::max<uint64_t>(most_bytes, 1), granule_bytes_);
  CUdeviceptr start = 0;
  require_driver(driver_.reserve(&start, most_bytes, 0, 0, 0), "reserve addresses for", most_bytes);
  const std::scoped_lock lock(mutex_);
  regions_[start].most_bytes = most_bytes;
  return reinterpret_cast<void*>(start);
}

void Regions::resize(void* region, uint64_t bytes) {
  const auto start = reinterpret_cast<CUdeviceptr>(region);
  const std::scoped_lock lock(mutex_);
  Chunks& chunks = regions_.at(start);
  if (bytes > chunks.most_bytes) {
    throw Failure(SPW_FAILED, "a region reserved for " + std::to_string(chunks.most_bytes) +
                                  " bytes cannot grow to " + std::to_string(bytes));
  }
  const uint64_t before = chunks.bounds.back();
  if (bytes <= before) return shrink(start, chunks, bytes);
  try {
    grow(start, chunks, round_up(bytes, granule_bytes_));
  } catch (const Failure&) {
    shrink(start, chunks, before);
    throw;
  }
}

void Regions::release(void* region) {
  const auto start = reinterpret_cast<CUdeviceptr>(region);
  const std::scoped_lock lock(mutex_);
  auto entry = regions_.extract(start);
  if (entry.empty()) return;
  shrink(start, entry.mapped(), 0);
  driver_.unreserve(start, entry.mapped().most_bytes);
}

void Regions::grow(CUdeviceptr start, Chunks& chunks, uint64_t bytes) {
  const uint64_t before = chunks.bounds.back();
  for (uint64_t end = before; end < bytes; chunks.bounds.push_back(end)) {
    const uint64_t wanted = end < large_region_bytes ? 1 : std::min(large_chunk_bytes, bytes - end);
    const uint64_t size = round_up(wanted, granule_bytes_);
    CUmemGenericAllocationHandle memory = 0;
    require_driver(driver_.create(&memory, size, &properties_, 0), "take", bytes - before);
    const CUresult mapped = driver_.map(start + end, size, 0, memory, 0);
    driver_.release(memory);  // the mapping keeps it alive
    require_driver(mapped, "map", bytes - before);
    end += size;
  }
  const CUmemAccessDesc access{properties_.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  require_driver(driver_.set_access(start + before, bytes - before, &access, 1), "map",
                 bytes - before);
}

void Regions::shrink(CUdeviceptr start, Chunks& chunks, uint64_t bytes) const {
  const auto kept = std::ranges::lower_bound(chunks.bounds, bytes);
  if (*kept == chunks.bounds.back()) return;
  driver_.unmap(start + *kept, chunks.bounds.back() - *kept);
  chunks.bounds.erase(kept + 1, chunks.bounds.end());
}

}  // namespace spw::cuda
