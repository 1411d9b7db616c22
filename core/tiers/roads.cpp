#include "tiers/roads.hpp"

#include <algorithm>
#include <utility>

namespace spillway {

namespace {

// What a step costs besides its weights: its small kernels, and attention over a short context.
constexpr double step_seconds = 7e-6;
// Handing a step's input to the host and its output back, with the launches that then start cold.
constexpr double round_trip_seconds = 150e-6;
// Norms, gates and attention, as a share of the matrix products in a pass of many tokens.
constexpr double elementwise_share = 0.2;

double time_for(double amount, double rate) { return rate > 0 ? amount / rate : 0; }

Prediction predict_share(std::span<const Tile> tiles, const Plan& plan, const Roads& roads,
                         uint64_t tokens, double share, uint64_t kv_bytes) {
  Prediction result{.host_share = share};
  const std::vector<bool> on_host = choose_host_tiles(tiles, plan, share);
  double device_flops = 0;
  double host_flops = 0;
  double round_trips = 0;
  uint32_t steps = 0;
  std::optional<uint32_t> last_host_step;
  for (size_t id = 0; id < tiles.size(); ++id) {
    const Tile& tile = tiles[id];
    if (tile.role == TileRole::lookup) continue;
    result.traffic.add(plan.placements[id].tier, on_host[id], tile.extent.bytes);
    (on_host[id] ? host_flops : device_flops) += 2 * static_cast<double>(tile.weights * tokens);
    if (on_host[id] && std::exchange(last_host_step, tile.step) != tile.step) ++round_trips;
    steps = tile.step + 1;
  }
  const auto bytes = [&](Road road) { return static_cast<double>(result.traffic[road]); };

  const double device =
      steps * step_seconds + time_for(static_cast<double>(kv_bytes), roads.device) +
      std::max(time_for(bytes(Road::device) + bytes(Road::link), roads.device),
               time_for(device_flops, roads.device_flops) * (1 + elementwise_share));
  const double host =
      std::max(time_for(bytes(Road::host), bytes(Road::link) > 0 ? roads.host_shared : roads.host),
               time_for(host_flops, roads.host_flops));
  // The link is narrower for as long as the host works.
  const double beside_host = std::min(host, time_for(bytes(Road::link), roads.link_shared));
  const double link =
      beside_host + time_for(bytes(Road::link) - beside_host * roads.link_shared, roads.link);
  // The device and the host take turns, while the link and the drive run ahead of both.
  const double compute = device + host + round_trips * round_trip_seconds;
  const double drive = time_for(bytes(Road::drive), roads.drive);

  result.seconds = std::max({compute, link, drive});
  if (result.seconds == drive) {
    result.bottleneck = Road::drive;
  } else if (result.seconds == link) {
    result.bottleneck = Road::link;
  } else {
    result.bottleneck = host > device ? Road::host : Road::device;
  }
  return result;
}

}  // namespace

std::string_view road_name(Road road) {
  constexpr std::array<std::string_view, 4> names{"device", "link", "host", "drive"};
  return names[static_cast<size_t>(road)];
}

void Traffic::add(Tier tier, bool host_computes, uint64_t count) {
  if (tier == Tier::storage) (*this)[Road::drive] += count;
  (*this)[tier == Tier::device ? Road::device : host_computes ? Road::host : Road::link] += count;
}

Prediction predict(std::span<const Tile> tiles, const Plan& plan, const Roads& roads,
                   uint64_t tokens, std::optional<double> host_share, uint64_t kv_bytes) {
  const bool may_share = tokens <= most_host_tokens && plan.weights[Tier::host] > 0;
  Prediction best =
      predict_share(tiles, plan, roads, tokens, may_share ? host_share.value_or(0) : 0, kv_bytes);
  if (!may_share || host_share || roads.host == 0) return best;
  constexpr int shares = 100;
  for (int i = 1; i <= shares; ++i) {
    const Prediction next =
        predict_share(tiles, plan, roads, tokens, static_cast<double>(i) / shares, kv_bytes);
    if (next.seconds < best.seconds) best = next;
  }
  return best;
}

}  // namespace spillway
