#include "plan/cost_model.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace spillway {

namespace {

// What a step costs besides its weights: its small kernels, and attention over a short context.
constexpr double step_seconds = 7e-6;
// Handing a step's input to the CPU and its output back, with the launches that then start cold.
constexpr double round_trip_seconds = 150e-6;
// Fetching a layer's routing and queueing its experts.
constexpr double routing_seconds = 70e-6;
// Of a layer's other work, while the drive stands idle or reads for a wrong guess.
constexpr double unhidden_share = 0.7;
// Grouped products and attention, against the product of one large matrix.
constexpr double grouped_efficiency = 0.3;
// A wide pass is shared with the CPU, or divided by tokens, only for a gain that an error in the
// survey would not undo.
constexpr double least_wide_speedup = 1.15;

// A pass's dense tiles, under any division of them.
struct DensePass {
  std::span<const Tile> tiles;
  const Plan& plan;
  const Bandwidths& rates;
  uint64_t tokens;
  double other_seconds;
  uint64_t overflow_bytes;

  Prediction with(double cpu_share, const PerDevice<DeviceShare>& shares) const;
  // One device after another, each with what makes the pass shortest.
  Prediction with_best_devices(Prediction best) const;
  // With the tokens divided as well, if that pays or if the secondary devices' share is given.
  Prediction with_divided_tokens(const Prediction& whole, std::optional<double> share) const;
};

// RAM gives the links and the CPU at least this together.
double ram_rate(const Bandwidths& rates) {
  return std::max(rates.all_links, rates.link_shared + rates.cpu_shared);
}

Prediction DensePass::with(double cpu_share, const PerDevice<DeviceShare>& shares) const {
  Prediction result{.cpu_share = cpu_share, .shares = shares};
  result.traffic[Road::link] = overflow_bytes;
  const std::vector<bool> on_cpu = choose_cpu_tiles(tiles, plan, cpu_share);
  const std::vector<uint8_t> devices = choose_devices(tiles, plan, on_cpu, shares);
  const PerDevice<uint64_t> divided = divide_tokens(tokens, shares);
  const SecondaryWork secondary(tiles, plan, rates, divided, on_cpu, devices);
  Traffic main = result.traffic;  // and the CPU's
  double device_flops = 0;
  double cpu_flops = 0;
  double round_trips = 0;
  double activation_bytes = 0;
  uint32_t steps = 0;
  std::optional<uint32_t> last_cpu_step;
  for (size_t id = 0; id < tiles.size(); ++id) {
    const Tile& tile = tiles[id];
    if (tile.role == TileRole::lookup) continue;
    steps = tile.step + 1;
    const Tier tier = plan.placements[id].tier_for(devices[id]);
    add_traffic(result.traffic, tier, on_cpu[id], tile.extent.bytes);
    if (devices[id] > 0) continue;
    add_traffic(main, tier, on_cpu[id], tile.extent.bytes);
    (on_cpu[id] ? cpu_flops : device_flops) +=
        2 * static_cast<double>(tile.weights * (tile.in_gated_unit ? divided[0] : tokens));
    if (!on_cpu[id]) continue;
    const bool is_first = std::exchange(last_cpu_step, tile.step) != tile.step;
    round_trips += is_first ? 1 : 0;
    activation_bytes +=
        static_cast<double>(tokens * (tile.output_bytes + (is_first ? tile.input_bytes : 0)));
  }
  const auto bytes = [&](Road road) { return static_cast<double>(main[road]); };

  const double device =
      steps * step_seconds + other_seconds + secondary.waiting_seconds +
      std::max(time_for(bytes(Road::device) + bytes(Road::link), rates.device),
               time_for(device_flops, rates.device_flops) * (1 + elementwise_share));
  const double cpu =
      std::max(time_for(bytes(Road::cpu), bytes(Road::link) > 0 ? rates.cpu_shared : rates.cpu),
               time_for(cpu_flops, rates.cpu_flops));
  // The link is narrower for as long as the CPU works.
  const double beside_cpu = std::min(cpu, time_for(bytes(Road::link), rates.link_shared));
  double linked = bytes(Road::link) + secondary.link_bytes[0];
  double link = beside_cpu + time_for(linked - beside_cpu * rates.link_shared, rates.link);
  for (size_t index = 1; index < plan.devices.size(); ++index) {
    if (secondary.link_bytes[index] == 0) continue;
    linked += secondary.link_bytes[index];
    link = std::max({link, time_for(secondary.link_bytes[index], rates.of(index).link),
                     time_for(linked, rates.all_links),
                     time_for(linked + bytes(Road::cpu), ram_rate(rates))});
  }
  // The device and the CPU take turns, while the link and the drive run ahead of both.
  const double compute =
      device + cpu + round_trips * round_trip_seconds + time_for(activation_bytes, rates.link);
  const double drive = time_for(static_cast<double>(result.traffic[Road::drive]), rates.drive);

  result.seconds = std::max({compute, link, drive});
  if (result.seconds == drive) {
    result.bottleneck = Road::drive;
  } else if (result.seconds == link) {
    result.bottleneck = Road::link;
  } else {
    result.bottleneck = cpu > device ? Road::cpu : Road::device;
  }
  return result;
}

Prediction DensePass::with_best_devices(Prediction best) const {
  using enum DeviceShare::Steps;
  constexpr int parts = 20;
  for (size_t device = 1; device < plan.devices.size(); ++device) {
    PerDevice<DeviceShare> shares = best.shares;
    double left = 1 + shares[device].streamed;
    for (const DeviceShare& share : shares.values) left -= share.streamed;
    if (plan.devices[device].ring == 0) left = 0;
    for (const auto steps : {all, shareable, none}) {
      for (int part = 0; part <= (steps == none ? 0 : std::lround(left * parts)); ++part) {
        shares[device] = {steps, static_cast<double>(part) / parts, shares[device].tokens};
        const Prediction next = with(best.cpu_share, shares);
        if (next.seconds < best.seconds) best = next;
      }
    }
  }
  return best;
}

Prediction DensePass::with_divided_tokens(const Prediction& whole,
                                          std::optional<double> share) const {
  const auto flops = [&](size_t device) {
    return device == 0 || plan.devices[device].ring > 0 ? rates.of(device).device_flops : 0;
  };
  double others = 0;
  for (size_t device = 1; device < plan.devices.size(); ++device) others += flops(device);
  if (others == 0) return whole;
  PerDevice<DeviceShare> shares = whole.shares;
  for (size_t device = 1; device < plan.devices.size(); ++device) {
    shares[device].tokens = share.value_or(others / (others + flops(0))) * flops(device) / others;
  }
  Prediction best = with(0, shares);
  if (share) return best;
  // A device gives up tokens for the time that they take on its link.
  constexpr int parts = 16;
  best = with_best_devices(best);
  for (size_t device = 1; device < plan.devices.size(); ++device) {
    shares = best.shares;
    const double even = shares[device].tokens;
    for (int part = 0; part < parts; ++part) {
      shares[device].tokens = even * part / parts;
      const Prediction next = with(0, shares);
      if (next.seconds < best.seconds) best = next;
    }
  }
  return least_wide_speedup * best.seconds < whole.seconds ? best : whole;
}

// Of what is streamed, the secondary devices take `share`, each by the speed of its link. Without
// one, the main device's link counts in the same way.
PerDevice<DeviceShare> shares_by_link(const Bandwidths& rates, const PerDevice<bool>& usable,
                                      std::optional<double> share) {
  double links = share ? 0 : rates.link;
  for (size_t device = 1; device < rates.devices(); ++device) {
    links += usable[device] ? rates.of(device).link : 0;
  }
  PerDevice<DeviceShare> shares;
  for (size_t device = 1; device < rates.devices() && links > 0; ++device) {
    if (usable[device]) shares[device].streamed = share.value_or(1) * rates.of(device).link / links;
  }
  return shares;
}

PerDevice<bool> those_with(const Plan& plan, uint64_t DevicePlan::*bytes) {
  PerDevice<bool> usable;
  for (size_t device = 0; device < plan.devices.size(); ++device) {
    usable[device] = plan.devices[device].*bytes > 0;
  }
  return usable;
}

// The links as one, that carries misses in those shares.
Bandwidths with_links_as_one(Bandwidths rates, const PerDevice<DeviceShare>& shares,
                             double cpu_rate) {
  double main = 1;
  double slowest = time_for(1, rates.all_links);
  for (size_t device = 1; device < rates.devices(); ++device) {
    main -= shares[device].streamed;
    slowest = std::max(slowest, time_for(shares[device].streamed, rates.of(device).link));
  }
  if (main == 1) return rates;
  const double links = 1 / std::max(slowest, time_for(main, rates.link));
  rates.link_shared = std::min(links, std::max(rates.link_shared, ram_rate(rates) - cpu_rate));
  rates.link = links;
  return rates;
}

// The more tokens a pass has, the more experts it touches, and each moves once.
void add_experts(Prediction& result, std::span<const ExpertLayer> layers, const Plan& plan,
                 Bandwidths rates, uint64_t tokens, std::optional<double> cpu_share,
                 const PerDevice<DeviceShare>& shares) {
  double all = 0;
  double touched = 0;
  double flops = 0;
  double choices = 0;
  for (const ExpertLayer& layer : layers) {
    choices += static_cast<double>(layer.chosen * tokens);
    const auto bytes = static_cast<double>(layer.count * layer.bytes());
    all += bytes;
    touched += bytes * (1 - std::pow(1 - static_cast<double>(layer.chosen) / layer.count, tokens));
    flops += 2 * static_cast<double>(layer.weights * layer.chosen * tokens);
  }
  const auto from = [&](Tier tier) {
    return touched * static_cast<double>(plan.expert_weights[tier]) / all;
  };
  result.expert_hit_rate = from(Tier::device) / touched;
  const double missed = from(Tier::ram) + from(Tier::storage);

  const bool narrow = tokens <= most_narrow_tokens;
  double cpu_rate = rates.cpu_flops > 0
                        ? std::min(rates.cpu_shared, rates.cpu_flops * touched / flops)
                        : rates.cpu_shared;
  if (cpu_rate == 0) {
    cpu_share = 0;
  } else if (!narrow) {
    cpu_rate = touched / (touched / cpu_rate + choices * result_copy_seconds);
  }
  const DeviceRates main_rates = rates.of(0);
  rates = with_links_as_one(rates, shares, cpu_rate);
  const double share = cpu_share.value_or(cpu_rate / (cpu_rate + rates.link_shared));
  const double cpu = time_for(share * missed, cpu_rate);
  const double link = time_for((1 - share) * missed, share > 0 ? rates.link_shared : rates.link);
  const double drive = time_for(from(Tier::storage), rates.drive);
  // Each secondary device gets the layer's input, and returns a row for each choice that it has.
  const auto computing = [&](const DeviceRates& own, double part, double bytes) {
    return std::max(time_for(bytes, own.device),
                    time_for(part * flops, own.device_flops * grouped_efficiency));
  };
  const auto row_bytes = static_cast<double>(layers[0].row_bytes);
  const double input_bytes = static_cast<double>(layers.size() * tokens) * row_bytes;
  double caches = 0;
  for (const DevicePlan& each : plan.devices) caches += static_cast<double>(each.cache);
  double elsewhere = 0;
  double slowest = 0;
  for (size_t index = 1; index < plan.devices.size(); ++index) {
    const double part =
        result.expert_hit_rate * static_cast<double>(plan.devices[index].cache) / caches +
        shares[index].streamed * (1 - share) * missed / touched;
    if (part == 0) continue;
    elsewhere += part;
    slowest = std::max(
        slowest, computing(rates.of(index), part, part * touched) +
                     time_for(input_bytes + part * choices * row_bytes, rates.of(index).link) +
                     static_cast<double>(layers.size()) * relay_seconds);
  }
  const double relaying =
      elsewhere == 0 ? 0 : time_for(input_bytes + elsewhere * choices * row_bytes, main_rates.link);
  const double device =
      std::max(computing(main_rates, 1 - elsewhere, (1 - elsewhere) * touched - share * missed),
               slowest) +
      relaying +
      static_cast<double>(layers.size()) *
          (3 * step_seconds + (missed + elsewhere > 0 ? routing_seconds : 0));
  result.traffic +=
      {{static_cast<uint64_t>(from(Tier::device)), static_cast<uint64_t>((1 - share) * missed),
        static_cast<uint64_t>(share * missed), static_cast<uint64_t>(from(Tier::storage))}};

  // Misses wait for the routing, unless so many are wanted that a layer is fetched whole and early.
  const double rest = result.seconds + device;
  const double moving = std::max(cpu, link);
  const bool ahead = !narrow && share == 0 && !plan.streams && touched > 0.85 * all;
  result.seconds =
      ahead ? std::max({rest, moving, drive})
            : std::max(rest + moving, drive) + unhidden_share * std::min(rest + moving, drive);
  if (std::max(moving, drive) > rest) {
    result.bottleneck = drive > moving ? Road::drive : cpu > 1.01 * link ? Road::cpu : Road::link;
  }
}

}  // namespace

void add_traffic(Traffic& traffic, Tier tier, bool cpu_computes, uint64_t bytes) {
  if (tier == Tier::storage) traffic[Road::drive] += bytes;
  traffic[tier == Tier::device ? Road::device : cpu_computes ? Road::cpu : Road::link] += bytes;
}

Prediction CostModel::predict(const Plan& plan, uint64_t tokens, uint64_t seen, uint64_t kv_bytes,
                              uint64_t overflow_bytes) const {
  Bandwidths rates = bandwidths;
  const bool few = tokens <= most_matvec_tokens;
  if (const double learnt = tile_speeds_[few ? tokens : 0].planned_with; learnt > 0) {
    rates.cpu = rates.cpu_shared = few ? learnt : learnt / static_cast<double>(tokens);
    rates.cpu_flops = 0;
  }
  double flops = 0;
  for (const StepCost& cost : weights_.costs) {
    flops += cost.per_token + cost.per_seen_token * std::min(seen, cost.most_seen);
  }
  const double other = std::max(time_for(static_cast<double>(kv_bytes), rates.device),
                                time_for(flops * tokens, rates.device_flops * grouped_efficiency));
  const bool has_buffers = few || (tokens <= cpu_tokens && weights_.experts.empty());
  const bool may_share = has_buffers && plan.streams && plan.weights[Tier::ram] > 0;
  const DensePass dense{weights_.tiles, plan, rates, tokens, other, overflow_bytes};
  Prediction best =
      dense.with(may_share && few ? cpu_share.value_or(0) : 0,
                 shares_by_link(rates, those_with(plan, &DevicePlan::ring), secondary_share));
  if (!secondary_share) best = dense.with_best_devices(best);
  // For many tokens, a share that is given is only the most.
  constexpr int shares = 100;
  const double most =
      !may_share || rates.cpu == 0 || (few && cpu_share) ? 0 : cpu_share.value_or(1);
  const double to_beat = best.seconds / (few ? 1 : least_wide_speedup);
  for (int i = 1; i <= most * shares; ++i) {
    const Prediction next = dense.with(static_cast<double>(i) / shares, best.shares);
    if (next.seconds < std::min(best.seconds, to_beat)) best = next;
  }
  if (!secondary_share && best.cpu_share > 0) best = dense.with_best_devices(best);
  if (weights_.experts.empty()) {
    // Each device would read a tile from the drive for itself.
    const bool may_divide = tokens > most_shared_tokens && !plan.reads;
    return may_divide ? dense.with_divided_tokens(best, secondary_share) : best;
  }
  const auto with_experts = [&](std::optional<double> share) {
    const auto with_links = [&](std::optional<double> secondary) {
      Prediction whole = best;
      add_experts(whole, weights_.experts, plan, rates, tokens, share,
                  shares_by_link(rates, those_with(plan, &DevicePlan::cache), secondary));
      return whole;
    };
    if (secondary_share || !plan.has_secondary_experts()) return with_links(secondary_share);
    const Prediction all = with_links(std::nullopt);
    const Prediction main_alone = with_links(0.0);
    return all.seconds < main_alone.seconds ? all : main_alone;
  };
  if (tokens <= most_narrow_tokens) return with_experts(cpu_share);
  // Experts from the drive go past the caches, to the device alone.
  const Prediction alone = with_experts(0.0);
  if (tokens > cpu_tokens || plan.expert_weights[Tier::storage] > 0) return alone;
  const Prediction shared = with_experts(cpu_share);
  return cpu_share || least_wide_speedup * shared.seconds < alone.seconds ? shared : alone;
}

double CostModel::link_seconds(const ExpertLayer& layer, size_t device) const {
  const double narrowed = bandwidths.link_shared > 0 ? bandwidths.link_shared : bandwidths.link;
  const double own = device == 0 ? 1 : time_for(bandwidths.of(device).link, bandwidths.link);
  return time_for(static_cast<double>(layer.bytes()), own * narrowed);
}

double CostModel::result_seconds(const ExpertLayer& layer, uint32_t tokens, size_t device) const {
  if (device == 0) return 0;
  const auto bytes = static_cast<double>(layer.row_bytes);
  return tokens * (time_for(bytes, bandwidths.of(device).link) + time_for(bytes, bandwidths.link));
}

double CostModel::drive_seconds(const ExpertLayer& layer) const {
  return time_for(static_cast<double>(layer.bytes()), bandwidths.drive);
}

double CostModel::cpu_seconds(const ExpertLayer& layer, uint32_t tokens, bool wide) const {
  return expert_slowness_[wide ? 1 : 0] *
         std::max(time_for(static_cast<double>(layer.bytes()), bandwidths.cpu_shared),
                  time_for(2 * static_cast<double>(layer.weights) * tokens, bandwidths.cpu_flops));
}

bool CostModel::learn_tile_speed(uint64_t tokens, double cpu_bytes_per_second) {
  const bool few = tokens <= most_matvec_tokens;
  if (!few) cpu_bytes_per_second *= static_cast<double>(tokens);
  auto& [recent, planned_with] = tile_speeds_[few ? tokens : 0];
  recent = recent > 0 ? 0.8 * recent + 0.2 * cpu_bytes_per_second : cpu_bytes_per_second;
  // A new split empties the ring, so it waits for a clear change.
  if (std::abs(recent - planned_with) < 0.08 * recent) return false;
  planned_with = recent;
  return true;
}

// A CPU that gets no work is given another chance, slowly.
void CostModel::learn_expert_seconds(double predicted, double measured, bool wide) {
  double& slowness = expert_slowness_[wide ? 1 : 0];
  const double error = predicted > 0 ? measured / predicted : slowness > 1 ? 0.9 : 1;
  slowness *= 1 + 0.05 * (std::clamp(error, 0.5, 2.0) - 1);
}

}  // namespace spillway
