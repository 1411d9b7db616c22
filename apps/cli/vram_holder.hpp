#pragma once

#include <sys/types.h>

#include "plugin/pipeline.hpp"

namespace spillway::cli {

// A second process that takes all but `free_bytes` of the GPU's memory, so that any program sees a
// smaller card. It must start before this process uses the GPU, and never outlives it.
class VramHolder {
 public:
  VramHolder(const Pipeline& pipeline, uint64_t free_bytes);
  VramHolder(const VramHolder&) = delete;
  VramHolder& operator=(const VramHolder&) = delete;
  ~VramHolder() { release(); }

 private:
  void release();

  pid_t child_ = -1;
  int socket_ = -1;
};

}  // namespace spillway::cli
