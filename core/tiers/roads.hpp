// How wide each road is, and what that makes of a plan.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <string_view>

#include "tiers/planner.hpp"

namespace spillway {

// In bytes of weights per second, unless named otherwise. 0 is a road that is absent or unknown.
struct Roads {
  double device = 0;        // resident weights, one token
  double device_flops = 0;  // many tokens
  double link = 0;
  double host = 0;  // computed in place, one token
  double host_flops = 0;
  // The link and the host draw on the same RAM. These hold while both work.
  double link_shared = 0;
  double host_shared = 0;
  double drive = 0;
};

enum class Road { device, link, host, drive };
inline constexpr std::array all_roads{Road::device, Road::link, Road::host, Road::drive};

std::string_view road_name(Road road);

// The weight bytes that take each road. Those from the drive cross the link as well.
struct Traffic {
  std::array<uint64_t, 4> bytes{};

  uint64_t& operator[](Road road) { return bytes[static_cast<size_t>(road)]; }
  uint64_t operator[](Road road) const { return bytes[static_cast<size_t>(road)]; }
  Traffic& operator+=(const Traffic& more);
  void add(Tier tier, bool host_computes, uint64_t count);
};

struct Prediction {
  double host_share = 0;
  Traffic traffic;
  double seconds = 0;  // for one pass
  Road bottleneck = Road::device;
  double expert_hit_rate = 1;  // if the routing is even, which is the worst case
};

// Passes of more tokens send everything over the link.
inline constexpr uint64_t most_host_tokens = 8;
// An expert gets only a few of a pass's tokens, so the host keeps up with them for longer.
inline constexpr uint64_t most_host_expert_tokens = 32;

inline double time_for(double amount, double rate) { return rate > 0 ? amount / rate : 0; }

// Without `host_share`, takes the share that makes the pass shortest. Attention reads `kv_bytes`.
Prediction predict(const Weights& weights, const Plan& plan, const Roads& roads, uint64_t tokens,
                   std::optional<double> host_share = std::nullopt, uint64_t kv_bytes = 0);

}  // namespace spillway
