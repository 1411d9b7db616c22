#include "plan/device_split.hpp"

#include <algorithm>

namespace spillway {

namespace {

bool takes_part(const DeviceShare& share, const Tile& tile) {
  return share.steps == DeviceShare::Steps::all ||
         (share.steps == DeviceShare::Steps::shareable && tile.role == TileRole::shareable);
}

// What one device does in one step.
struct StepPart {
  double bytes = 0;
  double flops = 0;
  double output_bytes = 0;

  double seconds(const DeviceRates& rates) const {
    return std::max(time_for(bytes, rates.device), time_for(flops, rates.device_flops));
  }
};

}  // namespace

// Each link's tiles are spread evenly among the others', so that all the rings fill at once.
std::vector<uint8_t> choose_devices(std::span<const Tile> tiles, const Plan& plan,
                                    const std::vector<bool>& on_cpu,
                                    const PerDevice<DeviceShare>& shares) {
  std::vector<uint8_t> devices(tiles.size());
  PerDevice<double> owed;
  for (size_t id = 0; id < tiles.size() && plan.devices.size() > 1; ++id) {
    const Tile& tile = tiles[id];
    const Placement& placement = plan.placements[id];
    if (placement.tier == Tier::device) {
      devices[id] = takes_part(shares[placement.device], tile) ? placement.device : 0;
      continue;
    }
    if (tile.role == TileRole::lookup || (!on_cpu.empty() && on_cpu[id])) continue;
    const auto bytes = static_cast<double>(tile.extent.bytes);
    owed[0] += bytes;
    size_t chosen = 0;
    for (size_t device = 1; device < plan.devices.size(); ++device) {
      if (plan.devices[device].ring == 0 || !takes_part(shares[device], tile)) continue;
      owed[device] += shares[device].streamed * bytes;
      owed[0] -= shares[device].streamed * bytes;
      if (shares[device].streamed > 0 && (chosen == 0 || owed[device] > owed[chosen])) {
        chosen = device;
      }
    }
    if (owed[0] >= owed[chosen]) chosen = 0;
    owed[chosen] -= bytes;
    devices[id] = chosen;
  }
  return devices;
}

SecondaryWork::SecondaryWork(std::span<const Tile> tiles, const Plan& plan, const Bandwidths& rates,
                             uint64_t tokens, const std::vector<bool>& on_cpu,
                             std::span<const uint8_t> devices) {
  PerDevice<StepPart> parts;
  const auto end_step = [&](double input_bytes) {
    double slowest = 0;
    double relayed = input_bytes;
    for (size_t device = 1; device < plan.devices.size(); ++device) {
      const StepPart& part = parts[device];
      if (part.bytes == 0) continue;
      link_bytes[device] += input_bytes + part.output_bytes;
      relayed += part.output_bytes;
      slowest =
          std::max(slowest, relay_seconds + part.seconds(rates.of(device)) +
                                time_for(input_bytes + part.output_bytes, rates.of(device).link));
    }
    if (slowest > 0) {
      link_bytes[0] += relayed;
      waiting_seconds += time_for(relayed, rates.link) +
                         std::max(slowest - parts[0].seconds(rates.of(0)), relay_seconds / 2);
    }
    parts = {};
  };
  for (size_t id = 0; id < tiles.size() && plan.devices.size() > 1; ++id) {
    const Tile& tile = tiles[id];
    const Placement& placement = plan.placements[id];
    if (tile.role == TileRole::lookup) break;
    const auto bytes = static_cast<double>(tile.extent.bytes);
    const size_t device = devices[id];
    if (!on_cpu[id]) {
      parts[device].bytes += bytes;
      parts[device].flops += 2 * static_cast<double>(tile.weights * tokens);
      parts[device].output_bytes += static_cast<double>(tile.output_bytes * tokens);
    }
    if (placement.tier != Tier::device && device > 0) link_bytes[device] += bytes;
    if (placement.tier == Tier::device && device != placement.device) {
      link_bytes[placement.device] += bytes;
    }
    if (id + 1 == tiles.size() || tiles[id + 1].step != tile.step) {
      end_step(static_cast<double>(tile.input_bytes * tokens));
    }
  }
}

}  // namespace spillway
