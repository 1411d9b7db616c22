#include "figures.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/units.hpp"

namespace spillway::cli {

std::string three_figures(double value) {
  return fmt::format("{:.{}f}", value, value >= 100 ? 0 : value >= 10 ? 1 : 2);
}

Road bottleneck(Engine& engine, uint64_t tokens) {
  const PassTotals& passes = engine.totals();
  // A drive's speed depends on the page cache, so waiting for it says more than its survey did.
  if (passes.traffic[Road::drive] > 0 && passes.read_stall_seconds > passes.seconds / 3) {
    return Road::drive;
  }
  const Forecast forecast = engine.forecast(tokens);
  return forecast.spills ? forecast.bottleneck : Road::device;
}

std::string road_rates(const Traffic& traffic, double seconds) {
  std::string text;
  for (const Road road : all_roads) {
    if (traffic[road] == 0) continue;
    text += fmt::format("{}{} {} GB/s", text.empty() ? "" : ", ", road_name(road),
                        three_figures(rate(traffic[road], seconds) / 1e9));
  }
  return text;
}

std::string bandwidth_figures(const Bandwidths& roads) {
  const auto in_gigabytes = [](double width) { return three_figures(width / 1e9); };
  std::string text = fmt::format("device {} GB/s, link {} GB/s", in_gigabytes(roads.device),
                                 in_gigabytes(roads.link));
  for (const DeviceRates& next : roads.secondary) {
    text += fmt::format(", next device {} GB/s and its link {} GB/s", in_gigabytes(next.device),
                        in_gigabytes(next.link));
  }
  if (!roads.secondary.empty())
    text += fmt::format(", all links at once {} GB/s", in_gigabytes(roads.all_links));
  if (roads.cpu > 0) {
    text +=
        fmt::format(", host {} GB/s, link and host at once {} + {} GB/s", in_gigabytes(roads.cpu),
                    in_gigabytes(roads.link_shared), in_gigabytes(roads.cpu_shared));
  }
  return roads.drive > 0 ? fmt::format("{}, drive {} GB/s", text, in_gigabytes(roads.drive)) : text;
}

std::string expert_figures(const ExpertTotals& experts) {
  if (experts.chosen == 0) return "";
  const auto chosen = static_cast<double>(experts.chosen);
  const auto percent = [&](uint64_t count) { return 100 * rate(count, chosen); };
  std::string text = fmt::format("experts: {:.0f}% hit, {:.0f}% fetched ahead",
                                 percent(experts.hits), percent(experts.fetched_ahead));
  if (experts.bytes_read > 0) {
    text += fmt::format(", {:.0f}% hit in RAM, {} read, {} guesses used and {} wasted",
                        percent(experts.ram_hits), decimal_size(experts.bytes_read),
                        experts.guesses_used, experts.guesses_wasted);
  }
  return fmt::format("{}, {} of {} touched", text,
                     std::count(experts.touched.begin(), experts.touched.end(), true),
                     experts.touched.size());
}

void add_expert_figures(Json& json, const ExpertTotals& experts) {
  if (experts.chosen == 0) return;
  const auto chosen = static_cast<double>(experts.chosen);
  json["experts"] = {{"hit_rate", rate(experts.hits, chosen)},
                     {"fetched_ahead", rate(experts.fetched_ahead, chosen)},
                     {"host_hit_rate", rate(experts.ram_hits, chosen)},
                     {"bytes_read", experts.bytes_read},
                     {"guesses_used", experts.guesses_used},
                     {"guesses_wasted", experts.guesses_wasted},
                     {"touched", std::count(experts.touched.begin(), experts.touched.end(), true)},
                     {"count", experts.touched.size()}};
}

std::string closing_line(const GeneratorTotals& totals, Engine& engine) {
  const PassTotals& passes = engine.totals();
  std::string line = fmt::format(
      "prompt: {} tokens in {} s, loading included. generated: {} tokens", totals.prompt_tokens,
      three_figures(totals.prompt_seconds), totals.generated_tokens);
  if (totals.decode_passes == 0) return line + ".";
  line +=
      fmt::format(" at {} tok/s", three_figures(rate(totals.decode_tokens, totals.decode_seconds)));
  if (totals.drafted_tokens > 0) {
    line += fmt::format(", {:.1f} a pass",
                        rate(totals.decode_tokens, static_cast<double>(totals.decode_passes)));
  }
  if (passes.steady_passes == 0) return line + ".";
  if (passes.experts.chosen > 0) line += ". " + expert_figures(passes.experts);
  const uint64_t tokens = 1 + totals.drafted_tokens / totals.decode_passes;
  line += ". " + road_rates(passes.traffic, passes.seconds);
  if (const std::vector<DeviceUse> gpus = engine.devices(); gpus.size() > 1) {
    for (const DeviceUse& gpu : gpus) {
      const std::string rates = road_rates(gpu.traffic, passes.seconds);
      line += fmt::format(". GPU {}: {}", gpu.number, rates.empty() ? "idle" : rates);
    }
  }
  return fmt::format("{}. bottleneck: {}.", line, road_name(bottleneck(engine, tokens)));
}

}  // namespace spillway::cli
