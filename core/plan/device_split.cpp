#include "plan/device_split.hpp"

#include <algorithm>
#include <numeric>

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

// The secondary devices' part in the gated unit whose tiles begin at `first`. Returns their end.
size_t add_divided_unit(SecondaryWork& work, std::span<const Tile> tiles, size_t first,
                        const Plan& plan, const Bandwidths& rates,
                        const PerDevice<uint64_t>& tokens) {
  size_t end = first;
  double weights = 0;
  PerDevice<double> moved;  // over each link
  for (; end < tiles.size() && tiles[end].in_gated_unit && tiles[end].step <= tiles[first].step + 1;
       ++end) {
    const Placement& placement = plan.placements[end];
    const auto bytes = static_cast<double>(tiles[end].extent.bytes);
    weights += static_cast<double>(tiles[end].weights);
    for (size_t device = 0; device < plan.devices.size(); ++device) {
      if (tokens[device] == 0 || placement.tier_for(device) == Tier::device) continue;
      moved[device] += bytes;
      work.link_bytes[device] += device > 0 ? bytes : 0;
      if (placement.tier != Tier::device) continue;
      moved[placement.device] += bytes;
      work.link_bytes[placement.device] += bytes;
    }
  }
  const auto computing = [&](size_t device) {
    return (1 + elementwise_share) * time_for(2 * weights * static_cast<double>(tokens[device]),
                                              rates.of(device).device_flops);
  };
  double slowest = 0;
  for (size_t device = 0; device < plan.devices.size(); ++device) {
    const double link = rates.of(device).link;
    // A token's result is as large as its input.
    const auto relayed =
        static_cast<double>(device > 0 ? 2 * tokens[device] * tiles[first].input_bytes : 0);
    work.link_bytes[device] += relayed;
    work.link_bytes[0] += relayed;
    work.waiting_seconds += time_for(relayed, rates.link);
    slowest = std::max(slowest, time_for(relayed, link) +
                                    std::max(computing(device), time_for(moved[device], link)));
  }
  work.waiting_seconds += relay_seconds + slowest - computing(0);
  return end;
}

}  // namespace

PerDevice<uint64_t> divide_tokens(uint64_t tokens, const PerDevice<DeviceShare>& shares) {
  constexpr uint64_t multiple = 16;  // that tensor cores like
  PerDevice<uint64_t> parts{{tokens}};
  for (size_t device = 1; device < most_devices; ++device) {
    const auto wanted = static_cast<uint64_t>(shares[device].tokens * static_cast<double>(tokens));
    parts[device] = std::min(wanted, parts[0]) / multiple * multiple;
    parts[0] -= parts[device];
  }
  return parts;
}

// Each link's tiles are spread evenly among the others', so that all the rings fill at once.
std::vector<uint8_t> choose_devices(std::span<const Tile> tiles, const Plan& plan,
                                    const std::vector<bool>& on_cpu,
                                    const PerDevice<DeviceShare>& shares) {
  std::vector<uint8_t> devices(tiles.size());
  PerDevice<double> owed;
  const bool divided =
      std::ranges::any_of(shares.values, [](const DeviceShare& share) { return share.tokens > 0; });
  for (size_t id = 0; id < tiles.size() && plan.devices.size() > 1; ++id) {
    const Tile& tile = tiles[id];
    const Placement& placement = plan.placements[id];
    if (divided && tile.in_gated_unit) continue;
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
                             const PerDevice<uint64_t>& divided, const std::vector<bool>& on_cpu,
                             std::span<const uint8_t> devices) {
  const uint64_t tokens = std::reduce(divided.values.begin(), divided.values.end());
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
    if (tile.in_gated_unit && divided[0] < tokens) {
      id = add_divided_unit(*this, tiles, id, plan, rates, divided) - 1;
      continue;
    }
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
