// Ranges of device addresses, backed by as much memory as they need at the moment.
#pragma once

#include <cuda.h>

#include <map>
#include <mutex>
#include <vector>

#include "runtime.hpp"

namespace spw::cuda {

class Regions {
 public:
  explicit Regions(const Gpu& gpu);
  ~Regions();

  void* reserve(uint64_t most_bytes);
  void resize(void* region, uint64_t bytes);
  void release(void* region);

 private:
  // Found at run time, so that the plugin loads where there is no driver to link to.
  struct Driver {
    Driver();
    decltype(&cuGetErrorString) error_string;
    decltype(&cuMemGetAllocationGranularity) granularity;
    decltype(&cuMemAddressReserve) reserve;
    decltype(&cuMemAddressFree) unreserve;
    decltype(&cuMemCreate) create;
    decltype(&cuMemRelease) release;
    decltype(&cuMemMap) map;
    decltype(&cuMemUnmap) unmap;
    decltype(&cuMemSetAccess) set_access;
  };
  struct Chunks {
    uint64_t most_bytes = 0;
    std::vector<uint64_t> bounds{0};  // chunk i ends where chunk i + 1 starts
  };

  void require_driver(CUresult status, const char* action, uint64_t bytes) const;
  void grow(CUdeviceptr start, Chunks& chunks, uint64_t bytes);
  void shrink(CUdeviceptr start, Chunks& chunks, uint64_t bytes) const;

  Driver driver_;
  CUmemAllocationProp properties_{};
  size_t granule_bytes_ = 0;
  std::mutex mutex_;
  std::map<CUdeviceptr, Chunks> regions_;
};

}  // namespace spw::cuda
