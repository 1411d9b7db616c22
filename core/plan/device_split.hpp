// Which device computes each dense tile of a pass, and what that takes of each.
#pragma once

#include "plan/planner.hpp"

namespace spillway {

// Sending activations to a secondary device through RAM and its results back, besides their bytes.
// An estimate: four small copies, and two waits for an event.
inline constexpr double relay_seconds = 60e-6;

// Norms and gates, as a share of the matrix products in a pass of many tokens.
inline constexpr double elementwise_share = 0.15;

inline double time_for(double amount, double rate) { return rate > 0 ? amount / rate : 0; }

// How many of a pass's tokens each device takes through the gated units.
PerDevice<uint64_t> divide_tokens(uint64_t tokens, const PerDevice<DeviceShare>& shares);

// One for each tile. Those that the CPU computes, or that several do, count as the main device's.
std::vector<uint8_t> choose_devices(std::span<const Tile> tiles, const Plan& plan,
                                    const std::vector<bool>& on_cpu,
                                    const PerDevice<DeviceShare>& shares);

// The secondary devices' part in a pass.
struct SecondaryWork {
  SecondaryWork(std::span<const Tile> tiles, const Plan& plan, const Bandwidths& rates,
                const PerDevice<uint64_t>& divided, const std::vector<bool>& on_cpu,
                std::span<const uint8_t> devices);

  double waiting_seconds = 0;    // of the main device, for their results and for the copies
  PerDevice<double> link_bytes;  // of weights and activations, besides the main device's weights
};

}  // namespace spillway
