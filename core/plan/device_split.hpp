// Which device computes each dense tile of a pass, and what that takes of each.
#pragma once

#include "plan/planner.hpp"

namespace spillway {

// Sending activations to a secondary device through RAM and its results back, besides their bytes.
// An estimate: four small copies, and two waits for an event.
inline constexpr double relay_seconds = 60e-6;

inline double time_for(double amount, double rate) { return rate > 0 ? amount / rate : 0; }

// One for each tile. Those that the CPU computes count as the main device's.
std::vector<uint8_t> choose_devices(std::span<const Tile> tiles, const Plan& plan,
                                    const std::vector<bool>& on_cpu,
                                    const PerDevice<DeviceShare>& shares);

// The secondary devices' part in a pass.
struct SecondaryWork {
  SecondaryWork(std::span<const Tile> tiles, const Plan& plan, const Bandwidths& rates,
                uint64_t tokens, const std::vector<bool>& on_cpu, std::span<const uint8_t> devices);

  double waiting_seconds = 0;    // of the main device, for their results and for the copies
  PerDevice<double> link_bytes;  // of weights and activations, besides the main device's weights
};

}  // namespace spillway
