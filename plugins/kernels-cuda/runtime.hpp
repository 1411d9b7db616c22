// The CUDA runtime with exceptions and owners.
#pragma once

#include <memory>
#include <string>
#include <type_traits>
#include <vector>

#include "device/jobs.hpp"
#include "spillway/plugin.hpp"

namespace spw::cuda {

inline constexpr uint64_t mebibyte = uint64_t{1} << 20;

// Throws "cannot `action`" with the cause.
void require(cudaError_t status, const char* action);

template <auto Destroy>
struct Destroyer {
  template <class Handle>
  void operator()(Handle handle) const {
    Destroy(handle);
  }
};

template <class Handle, auto Destroy>
using Owner = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<Destroy>>;

using Stream = Owner<cudaStream_t, cudaStreamDestroy>;
using Marker = Owner<cudaEvent_t, cudaEventDestroy>;

Stream make_stream();
Marker make_marker(unsigned flags);

// Of each visible GPU, as in 86. Throws the reason when there is no driver or no GPU.
std::vector<int> gpu_capabilities();
// A desktop's windows take more of its VRAM at any time.
bool drives_a_display(int ordinal);
// Starts the GPU and makes it the calling thread's.
Gpu open_gpu(int ordinal);

}  // namespace spw::cuda
