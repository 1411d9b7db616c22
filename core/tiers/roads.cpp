#include "tiers/roads.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace spillway {

namespace {

// What a step costs besides its weights: its small kernels, and attention over a short context.
constexpr double step_seconds = 7e-6;
// Handing a step's input to the host and its output back, with the launches that then start cold.
constexpr double round_trip_seconds = 150e-6;
// Norms, gates and attention, as a share of the matrix products in a pass of many tokens.
constexpr double elementwise_share = 0.2;
// Fetching a layer's routing and queueing its experts.
constexpr double routing_seconds = 70e-6;
// Grouped products, against those of one large matrix.
constexpr double grouped_efficiency = 0.3;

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

// The more tokens a pass has, the more experts it touches, and each moves once.
void add_experts(Prediction& result, std::span<const ExpertLayer> layers, const Plan& plan,
                 const Roads& roads, uint64_t tokens, std::optional<double> host_share) {
  double all = 0;
  double touched = 0;
  double flops = 0;
  for (const ExpertLayer& layer : layers) {
    const auto bytes = static_cast<double>(layer.count * layer.bytes());
    all += bytes;
    touched += bytes * (1 - std::pow(1 - static_cast<double>(layer.chosen) / layer.count, tokens));
    flops += 2 * static_cast<double>(layer.weights * layer.chosen * tokens);
  }
  const auto from = [&](Tier tier) {
    return touched * static_cast<double>(plan.expert_weights[tier]) / all;
  };
  result.expert_hit_rate = from(Tier::device) / touched;
  const double missed = from(Tier::host) + from(Tier::storage);

  const bool narrow = tokens <= most_host_expert_tokens;
  const double host_rate = roads.host_flops > 0
                               ? std::min(roads.host_shared, roads.host_flops * touched / flops)
                               : roads.host_shared;
  if (!narrow || host_rate == 0) host_share = 0;
  const double share = host_share.value_or(host_rate / (host_rate + roads.link_shared));
  const double host = time_for(share * missed, host_rate);
  const double link = time_for((1 - share) * missed, share > 0 ? roads.link_shared : roads.link);
  const double drive = time_for(from(Tier::storage), roads.drive);
  const double device =
      std::max(time_for(touched - share * missed, roads.device),
               time_for(flops, roads.device_flops * grouped_efficiency)) +
      static_cast<double>(layers.size()) * (3 * step_seconds + (missed > 0 ? routing_seconds : 0));
  result.traffic +=
      {{static_cast<uint64_t>(from(Tier::device)), static_cast<uint64_t>((1 - share) * missed),
        static_cast<uint64_t>(share * missed), static_cast<uint64_t>(from(Tier::storage))}};

  // Misses wait for the routing, unless so many are wanted that a layer is fetched whole and early.
  const double rest = result.seconds + device;
  const double moving = std::max(host, link);
  const bool ahead = !narrow && !plan.streams && touched > 0.85 * all;
  result.seconds = ahead ? std::max({rest, moving, drive}) : rest + moving + drive;
  if (std::max(moving, drive) > rest) {
    result.bottleneck = drive > moving ? Road::drive : host > 1.01 * link ? Road::host : Road::link;
  }
}

}  // namespace

std::string_view road_name(Road road) {
  constexpr std::array<std::string_view, 4> names{"device", "link", "host", "drive"};
  return names[static_cast<size_t>(road)];
}

Traffic& Traffic::operator+=(const Traffic& more) {
  for (const Road road : all_roads) (*this)[road] += more[road];
  return *this;
}

void Traffic::add(Tier tier, bool host_computes, uint64_t count) {
  if (tier == Tier::storage) (*this)[Road::drive] += count;
  (*this)[tier == Tier::device ? Road::device : host_computes ? Road::host : Road::link] += count;
}

Prediction predict(const Weights& weights, const Plan& plan, const Roads& roads, uint64_t tokens,
                   std::optional<double> host_share, uint64_t kv_bytes) {
  const auto tiles = weights.tiles;
  const bool may_share = tokens <= most_host_tokens && plan.streams && plan.weights[Tier::host] > 0;
  Prediction best =
      predict_share(tiles, plan, roads, tokens, may_share ? host_share.value_or(0) : 0, kv_bytes);
  constexpr int shares = 100;
  for (int i = 1; i <= shares && may_share && !host_share && roads.host > 0; ++i) {
    const Prediction next =
        predict_share(tiles, plan, roads, tokens, static_cast<double>(i) / shares, kv_bytes);
    if (next.seconds < best.seconds) best = next;
  }
  if (!weights.experts.empty()) add_experts(best, weights.experts, plan, roads, tokens, host_share);
  return best;
}

}  // namespace spillway
