#include "pass/device_buffers.hpp"

#include <cstring>

namespace spillway {

void DeviceBuffers::resize_workspace(uint64_t bytes) {
  if (bytes > 0 && vector_addresses_.empty()) upload_vectors();
  workspace_.resize(bytes);
}

void DeviceBuffers::upload_vectors() {
  std::vector<std::byte> bytes(footprint_.vector_bytes());
  std::vector<float*> addresses;
  uint64_t offset = 0;
  for (const auto& vector : footprint_.model().vectors) {
    std::memcpy(bytes.data() + offset, vector.data(), vector.size() * sizeof(float));
    addresses.push_back(reinterpret_cast<float*>(fixed_.data() + offset));
    offset += spw::round_up(vector.size() * sizeof(float), device_alignment);
  }
  fixed_.resize(footprint_.fixed_bytes());
  device_.kernels.copy(SPW_QUEUE_COMPUTE,
                       make_copy(SPW_COPY_TO_DEVICE, fixed_.data(), bytes.data(), bytes.size()));
  device_.kernels.finish(SPW_QUEUE_COMPUTE);
  vector_addresses_ = std::move(addresses);
}

}  // namespace spillway
