// Regions as ranges of addresses, of which only the backed pages can be touched.
#pragma once

#include <map>
#include <mutex>

#include "spillway/posix.hpp"

namespace cpu {

class Regions {
 public:
  Regions() = default;
  Regions(const Regions&) = delete;
  Regions& operator=(const Regions&) = delete;
  ~Regions();

  void* reserve(uint64_t most_bytes);
  void resize(void* address, uint64_t bytes);
  void release(void* address);

 private:
  struct Region {
    spw::Mapping addresses;
    std::byte* claim = nullptr;  // in their place for a sparse region, which maps only backed pages
    uint64_t most_bytes = 0;
    uint64_t backed_bytes = 0;
  };

  std::mutex mutex_;
  std::map<void*, Region> regions_;
};

}  // namespace cpu
