#include "copier.hpp"

namespace spw::cuda {

Copier::~Copier() {
  for (const auto& [address, mapping] : mappings_) {
    if (mapping.is_own) cudaHostUnregister(address);
  }
}

void* Copier::register_memory(void* address, uint64_t bytes, int32_t memory) {
  const unsigned kind = memory == SPW_MEMORY_IO ? cudaHostRegisterIoMemory : 0;
  // A range is pinned once, for all GPUs, by the first instance that is asked.
  const cudaError_t pinned =
      cudaHostRegister(address, bytes, cudaHostRegisterPortable | cudaHostRegisterMapped | kind);
  const bool is_own = pinned != cudaErrorHostMemoryAlreadyRegistered;
  if (is_own) require(pinned, "pin memory for the GPU");
  if (!is_own) cudaGetLastError();
  void* mapped = nullptr;
  const cudaError_t status = cudaHostGetDevicePointer(&mapped, address, 0);
  if (status != cudaSuccess && is_own) cudaHostUnregister(address);
  require(status, "map pinned memory into the GPU");
  const std::scoped_lock lock(mutex_);
  mappings_[static_cast<char*>(address)] = {bytes, static_cast<char*>(mapped), is_own};
  return mapped;
}

void Copier::unregister_memory(void* address) {
  std::unique_lock lock(mutex_);
  const auto entry = mappings_.extract(static_cast<char*>(address));
  if (entry.empty() || !entry.mapped().is_own) return;
  lock.unlock();
  cudaHostUnregister(address);
}

void* Copier::on_device(const void* address, uint64_t stride, const spw_copy& copy) {
  const auto* first = static_cast<const char*>(address);
  const std::scoped_lock lock(mutex_);
  const auto after = mappings_.upper_bound(first);
  if (after == mappings_.begin()) return nullptr;
  const auto& [start, mapping] = *std::prev(after);
  const uint64_t offset = first - start;
  const bool inside = offset + (copy.rows - 1) * stride + copy.row_bytes <= mapping.bytes;
  return inside ? mapping.on_device + offset : nullptr;
}

void Copier::copy_in_turn(cudaStream_t stream, const spw_copy& copy) {
  const cudaMemcpyKind kind = copy.direction == SPW_COPY_TO_DEVICE ? cudaMemcpyHostToDevice
                              : copy.direction == SPW_COPY_TO_HOST ? cudaMemcpyDeviceToHost
                                                                   : cudaMemcpyDeviceToDevice;
  // The driver's two-dimensional copy takes strides of 31 bits.
  if (copy.rows > 1 && (copy.destination_stride | copy.source_stride) <= INT32_MAX) {
    return require(cudaMemcpy2DAsync(copy.destination, copy.destination_stride, copy.source,
                                     copy.source_stride, copy.row_bytes, copy.rows, kind, stream),
                   "copy rows");
  }
  for (uint64_t row = 0; row < copy.rows; ++row) {
    require(cudaMemcpyAsync(static_cast<char*>(copy.destination) + row * copy.destination_stride,
                            static_cast<const char*>(copy.source) + row * copy.source_stride,
                            copy.row_bytes, kind, stream),
            "copy");
  }
}

void Copier::copy_at_once(Launcher launcher, spw_copy copy) {
  const spw_copy given = copy;
  if (copy.direction == SPW_COPY_TO_DEVICE) {
    copy.source = on_device(copy.source, copy.source_stride, copy);
  } else if (copy.direction == SPW_COPY_TO_HOST) {
    copy.destination = on_device(copy.destination, copy.destination_stride, copy);
  }
  if (copy.source == nullptr || copy.destination == nullptr) {
    return copy_in_turn(launcher.lend_stream(), given);
  }
  launch(launcher, copy);
}

}  // namespace spw::cuda
