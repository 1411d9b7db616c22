// What a model keeps on each of its devices besides weights and cached state.
#pragma once

#include "memory/device_budget.hpp"
#include "plan/footprint.hpp"

namespace spillway {

class DeviceBuffers {
 public:
  DeviceBuffers(Device& device, const Footprint& footprint, uint64_t most_workspace_bytes)
      : device_(device),
        footprint_(footprint),
        fixed_(device, footprint.fixed_bytes()),
        workspace_(device, most_workspace_bytes) {}

  std::span<std::byte> workspace() const { return {workspace_.data(), workspace_.size()}; }
  std::span<float* const> vectors() const { return vector_addresses_; }
  // The operand SPW_EXPERTS_TABLE of all layers together.
  std::byte* expert_table() const { return fixed_.data() + footprint_.vector_bytes(); }

  // Only while the device is idle. The first workspace comes with the model's vectors.
  void shrink_workspace_to(uint64_t bytes) { workspace_.shrink_to(bytes); }
  void resize_workspace(uint64_t bytes);

 private:
  void upload_vectors();

  Device& device_;
  const Footprint& footprint_;
  Lease fixed_;
  Lease workspace_;
  std::vector<float*> vector_addresses_;
};

}  // namespace spillway
