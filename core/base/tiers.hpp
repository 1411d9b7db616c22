// Where weights lie, and the roads by which they meet their input.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

namespace spillway {

// Numbered as in prefetch.h.
enum class Tier { device, ram, storage };
// Resident, over PCIe, computed in place, or read first.
enum class Road { device, link, cpu, drive };
inline constexpr std::array all_roads{Road::device, Road::link, Road::cpu, Road::drive};

inline std::string_view road_name(Road road) {
  return std::array{"device", "link", "host", "drive"}[static_cast<size_t>(road)];
}

// One value for each member of an enumeration.
template <class Key, size_t count, class Value = uint64_t>
struct Per {
  std::array<Value, count> values{};

  Value& operator[](Key key) { return values[static_cast<size_t>(key)]; }
  const Value& operator[](Key key) const { return values[static_cast<size_t>(key)]; }
  bool operator==(const Per&) const = default;
  Per& operator+=(const Per& more) {
    for (size_t i = 0; i < count; ++i) values[i] += more.values[i];
    return *this;
  }
};

using TierBytes = Per<Tier, 3>;
// The bytes of weights that take each road. Those from the drive take another as well.
using Traffic = Per<Road, 4>;

// Device 0 is the main one, which holds the activations and the cached state. The others are
// secondary: they hold weights, and compute with those and with what their links bring.
inline constexpr size_t most_devices = 8;
template <class Value>
using PerDevice = Per<size_t, most_devices, Value>;

// As the fields of the same names below.
struct DeviceRates {
  double device = 0;
  double device_flops = 0;
  double link = 0;
};

// In bytes of weights per second, unless named otherwise. 0 is a road that is absent or unknown.
struct Bandwidths {
  double device = 0;        // resident weights, one token
  double device_flops = 0;  // many tokens
  double link = 0;
  double cpu = 0;  // one token
  double cpu_flops = 0;
  // The link and the CPU draw on the same RAM. These hold while both work.
  double link_shared = 0;
  double cpu_shared = 0;
  double drive = 0;
  std::vector<DeviceRates> secondary;
  double all_links = 0;  // at once, since they may share lanes, and all draw on the same RAM

  size_t devices() const { return 1 + secondary.size(); }
  DeviceRates of(size_t index) const {
    return index == 0 ? DeviceRates{device, device_flops, link} : secondary[index - 1];
  }
};

// What a secondary device does of a pass's dense tiles.
struct DeviceShare {
  // Its own tiles of the other steps go to the main device, which then costs less than sending it
  // the activations.
  enum class Steps { all, shareable, none };
  Steps steps = Steps::all;
  double streamed = 0;  // of the bytes that those steps take from RAM and the drive
  // Of a long pass. Where any device has some, each takes its tokens through whole gated units.
  double tokens = 0;
};

struct Prediction {
  double cpu_share = 0;
  PerDevice<DeviceShare> shares;
  Traffic traffic;
  double seconds = 0;  // for one pass
  Road bottleneck = Road::device;
  double expert_hit_rate = 1;  // if the routing is even, which is the worst case
};

// Each expert counts once for each pass that chooses it. Nothing is counted while all are in VRAM,
// since the routing then never leaves the device.
struct ExpertTotals {
  uint64_t chosen = 0;
  uint64_t hits = 0;           // were on the device already
  uint64_t fetched_ahead = 0;  // were there, or on their way, only through the look-ahead
  uint64_t ram_hits = 0;       // of the others, those that needed no read
  uint64_t guesses_used = 0;   // reads that began before their expert was chosen
  uint64_t guesses_wasted = 0;
  uint64_t bytes_read = 0;
  std::vector<bool> touched;  // for each expert, or empty
};

// The part of the traffic that is each device's.
using DeviceTraffic = PerDevice<Traffic>;

struct PassTotals {
  uint64_t passes = 0;
  TierBytes bytes;  // of weights, by the tier that they came from
  ExpertTotals experts;
  // The rest leaves out the passes that loaded weights.
  uint64_t steady_passes = 0;
  Traffic traffic;
  DeviceTraffic secondary_traffic;  // the rest is the main device's
  double seconds = 0;
  double cpu_seconds = 0;
  double read_stall_seconds = 0;
};

}  // namespace spillway
