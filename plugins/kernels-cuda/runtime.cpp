#include "runtime.hpp"

#include <array>

#include "spillway/pci.hpp"

namespace spw::cuda {
namespace {

int gpu_attribute(int ordinal, cudaDeviceAttr attribute) {
  int value = 0;
  require(cudaDeviceGetAttribute(&value, attribute, ordinal), "ask the GPU for its properties");
  return value;
}

std::string dotted(int major, int minor) {
  return std::to_string(major) + "." + std::to_string(minor);
}

// The limit is never lowered, since a graph may hold a launch that takes more.
void allow_shared_memory(const void* kernel, int bytes) {
  cudaFuncAttributes now{};
  require(cudaFuncGetAttributes(&now, kernel), "load a kernel");
  if (bytes <= now.maxDynamicSharedSizeBytes) return;
  require(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes),
          "give a kernel its shared memory");
}

}  // namespace

void require(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or a library would take it for its own
  throw Failure(status == cudaErrorMemoryAllocation ? SPW_NO_MEMORY : SPW_FAILED,
                std::string("cannot ") + action + ": " + cudaGetErrorString(status));
}

Stream make_stream() {
  cudaStream_t stream = nullptr;
  require(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a CUDA stream");
  return Stream(stream);
}

Marker make_marker(unsigned flags) {
  cudaEvent_t event = nullptr;
  require(cudaEventCreateWithFlags(&event, flags), "create a CUDA event");
  return Marker(event);
}

std::vector<int> gpu_capabilities() {
  int version = 0;
  cudaDriverGetVersion(&version);
  if (version == 0) throw Failure(SPW_UNSUPPORTED, "no NVIDIA driver is installed");
  if (version / 1000 < CUDART_VERSION / 1000) {
    throw Failure(SPW_UNSUPPORTED, "the NVIDIA driver supports CUDA " +
                                       dotted(version / 1000, version % 1000 / 10) +
                                       ", but this build needs " +
                                       dotted(CUDART_VERSION / 1000, 0) + "; update the driver");
  }
  int count = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess) {
    throw Failure(SPW_UNSUPPORTED, cudaGetErrorString(status));
  }
  std::vector<int> capabilities(count);
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    capabilities[ordinal] = 10 * gpu_attribute(ordinal, cudaDevAttrComputeCapabilityMajor) +
                            gpu_attribute(ordinal, cudaDevAttrComputeCapabilityMinor);
  }
  return capabilities;
}

// X and Windows put a time limit on its kernels. Under Wayland, only its connectors tell.
bool drives_a_display(int ordinal) {
  namespace fs = std::filesystem;
  if (gpu_attribute(ordinal, cudaDevAttrKernelExecTimeout) != 0) return true;
  std::array<char, 64> folder{};
  std::snprintf(folder.data(), folder.size(), "/sys/bus/pci/devices/%04x:%02x:%02x.0/drm",
                gpu_attribute(ordinal, cudaDevAttrPciDomainId),
                gpu_attribute(ordinal, cudaDevAttrPciBusId),
                gpu_attribute(ordinal, cudaDevAttrPciDeviceId));
  std::error_code absent;
  for (const auto& card : fs::directory_iterator(folder.data(), absent)) {
    for (const auto& connector : fs::directory_iterator(card, absent)) {
      if (attribute_text(connector.path() / "enabled") == "enabled") return true;
    }
  }
  return false;
}

Gpu open_gpu(int ordinal) {
  Gpu gpu;
  gpu.ordinal = ordinal;
  const cudaError_t started = cudaSetDevice(gpu.ordinal);
  require(started, started == cudaErrorMemoryAllocation
                       ? "start the GPU, whose VRAM other programs hold"
                       : "start the GPU");
  require(cudaSetDeviceFlags(cudaDeviceScheduleSpin), "start the GPU");
  // The driver sets aside a stack for every thread that could run, hundreds of MiB in all, and
  // grows it again for a kernel that needs one.
  require(cudaDeviceSetLimit(cudaLimitStackSize, 0), "start the GPU");

  cudaFuncAttributes code{};
  const cudaError_t status = cudaFuncGetAttributes(&code, any_kernel());
  if (status == cudaErrorNoKernelImageForDevice || status == cudaErrorInvalidDeviceFunction) {
    throw Failure(SPW_UNSUPPORTED,
                  "this build has no code for a GPU of compute capability " +
                      dotted(gpu_attribute(gpu.ordinal, cudaDevAttrComputeCapabilityMajor),
                             gpu_attribute(gpu.ordinal, cudaDevAttrComputeCapabilityMinor)) +
                      "; the release preset covers 7.5 and newer");
  }
  require(status, "load the kernels");
  gpu.capability = code.ptxVersion;
  gpu.processors = gpu_attribute(gpu.ordinal, cudaDevAttrMultiProcessorCount);
  gpu.most_shared_bytes = gpu_attribute(gpu.ordinal, cudaDevAttrMaxSharedMemoryPerBlockOptin);
  return gpu;
}

void Launcher::launch(const void* kernel, dim3 grid, int threads, const void* job,
                      size_t shared_bytes) {
  if (shared_bytes != 0) allow_shared_memory(kernel, static_cast<int>(shared_bytes));
  cudaLaunchAttribute overlap{};
  overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  overlap.val.programmaticStreamSerializationAllowed = 1;
  const bool overlaps = !first_ && gpu_.capability >= 90;
  const cudaLaunchConfig_t config{grid,    dim3(threads), shared_bytes,
                                  stream_, &overlap,      overlaps ? 1U : 0U};
  void* argument = const_cast<void*>(job);
  require(cudaLaunchKernelExC(&config, kernel, &argument), "launch a kernel");
  first_ = false;
}

}  // namespace spw::cuda
