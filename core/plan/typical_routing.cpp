#include "plan/typical_routing.hpp"

#include <algorithm>
#include <cmath>

namespace spillway {

double typical_hit_rate(double cached, double chosen) {
  // Of a cache that is smaller than one token's experts, the next token wants about half.
  return std::max(cached, std::min(std::cbrt(cached), 0.5 * cached / chosen));
}

TierBytes typical_use(const TierBytes& held, std::span<const ExpertLayer> layers) {
  const uint64_t all = held[Tier::device] + held[Tier::ram] + held[Tier::storage];
  if (layers.empty() || all == 0) return held;
  const double chosen = static_cast<double>(layers[0].chosen) / layers[0].count;
  const auto served_by = [&](uint64_t bytes) {
    const auto whole = static_cast<double>(all);
    return static_cast<uint64_t>(whole *
                                 typical_hit_rate(static_cast<double>(bytes) / whole, chosen));
  };
  // The two caches are exclusive, so together they act as one.
  const uint64_t device = served_by(held[Tier::device]);
  const uint64_t cached = served_by(held[Tier::device] + held[Tier::ram]);
  return {{device, cached - device, all - cached}};
}

}  // namespace spillway
