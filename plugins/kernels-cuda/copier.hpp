// Copies, and the registered host memory that makes them fast.
#pragma once

#include <map>
#include <mutex>

#include "runtime.hpp"

namespace spw::cuda {

class Copier {
 public:
  ~Copier();

  void* register_memory(void* address, uint64_t bytes, int32_t memory);
  void unregister_memory(void* address);

  // With the copy engine, which serves all streams in the order of their requests.
  static void copy_in_turn(cudaStream_t stream, const spw_copy& copy);
  // With a kernel, which waits for no other stream, unless the host memory is not registered.
  void copy_at_once(Launcher launcher, spw_copy copy);

 private:
  struct Mapping {
    uint64_t bytes;
    char* on_device;
    bool is_own;  // this instance has pinned it
  };

  // Null unless all the rows lie in one registered range.
  void* on_device(const void* address, uint64_t stride, const spw_copy& copy);

  std::mutex mutex_;
  std::map<char*, Mapping, std::less<>> mappings_;
};

}  // namespace spw::cuda
