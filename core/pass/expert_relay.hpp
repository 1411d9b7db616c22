// The activations of a layer's experts on their way to a secondary device, and the results of that
// device and of the CPU on their way back.
#pragma once

#include "pass/program.hpp"

namespace spillway {

class ExpertRelay {
 public:
  explicit ExpertRelay(Devices devices);

  // With the layer's choices and input, which lie in RAM that every device has pinned.
  void begin_layer(const Program::Routed& stage, const ExpertLayer& layer,
                   std::span<const uint32_t> choices, const std::byte* input);
  // Around each group of experts that a secondary device computes.
  void send_input(size_t device);
  void download_results(size_t device, std::span<const ExpertId> group);
  // Waits for the secondary devices, and queues the copies of their results to the main one.
  void upload_results(std::span<std::byte> scratch);
  void upload_cpu_results(std::span<const ExpertId> experts);

 private:
  // The outputs of those experts become `rows_`.
  void list_rows(std::span<const ExpertId> experts);
  void copy_rows(size_t device, int32_t direction, void* to, const void* from);
  // So many of the relay's rows from `first` on, between there and their places among `outputs`.
  void move_packed(size_t device, const spw_operand& outputs, uint64_t first, uint64_t count,
                   std::span<std::byte> scratch);

  Devices devices_;
  bool can_scatter_;
  std::deque<Event> downloaded_;
  const Program::Routed* stage_ = nullptr;
  const ExpertLayer* layer_ = nullptr;
  std::span<const uint32_t> choices_;
  const std::byte* input_ = nullptr;
  PerDevice<bool> has_input_;
  bool packs_ = false;  // this layer's results lie side by side in the relay
  uint64_t packed_rows_ = 0;
  std::vector<ExpertId> relayed_;
  std::vector<bool> listed_;
  std::vector<size_t> rows_;
};

}  // namespace spillway
