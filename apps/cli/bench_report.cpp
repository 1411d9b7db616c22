#include "bench_report.hpp"

#include <nlohmann/json.hpp>

#include "base/units.hpp"
#include "figures.hpp"
#include "text/json.hpp"

namespace spillway::cli {

namespace {

double road_rate(const Measurement& row, Road road) {
  return rate(row.passes.traffic[road], row.passes.seconds);
}

double seconds_per_pass(const Measurement& row) {
  return row.seconds / static_cast<double>(row.passes.passes);
}

// Of the time, spent waiting for reads.
double stall_share(const Measurement& row) {
  return row.passes.seconds > 0 ? row.passes.read_stall_seconds / row.passes.seconds : 0;
}

std::string road_cell(const Measurement& row, Road road, double width) {
  if (row.passes.traffic[road] == 0) return "-";
  const std::string speed = three_figures(road_rate(row, road) / 1e9);
  return width > 0 ? fmt::format("{} {:3.0f}%", speed, 100 * road_rate(row, road) / width) : speed;
}

}  // namespace

std::string bench_table(std::span<const BenchResult> results) {
  std::string text;
  size_t name_width = 0;
  for (const BenchResult& result : results) {
    name_width = std::max(name_width, results.size() > 1 ? result.name.size() + 2 : 0);
    text += fmt::format(
        "{}{} on {}\nweights  device {}, host {}, storage {}\nroads    {}\n"
        "start    {} s to the first token; peak RAM {}\n\n",
        result.name.empty() ? "" : result.name + ": ", result.model, result.device,
        binary_size(result.weights[Tier::device]), binary_size(result.weights[Tier::ram]),
        binary_size(result.weights[Tier::storage]), bandwidth_figures(result.roads),
        three_figures(result.start_seconds), binary_size(result.peak_ram));
  }
  const auto add_line = [&](const std::string& name, const auto&... cells) {
    text += fmt::format("{:<{}}", name_width > 0 ? name : "", name_width);
    text += fmt::format(
        fmt::runtime("{:<20}{:>7}{:>9}{:>9}{:>11}{:>11}{:>11}{:>11}{:>8}{:>11}  {}\n"), cells...);
  };
  add_line("", "work", "tok/s", "ms/pass", "planned", "device", "link", "host", "drive", "stalls",
           "ring", "bottleneck");
  for (size_t index = 0; index < results[0].measurements.size(); ++index) {
    for (const BenchResult& result : results) {
      const Measurement& row = result.measurements.at(index);
      add_line(result.name, row.work, three_figures(rate(row.tokens, row.seconds)),
               three_figures(seconds_per_pass(row) * 1e3),
               three_figures(row.predicted_seconds * 1e3),
               road_cell(row, Road::device, result.roads.device),
               road_cell(row, Road::link, result.roads.link),
               road_cell(row, Road::cpu, result.roads.cpu),
               road_cell(row, Road::drive, result.roads.drive),
               fmt::format("{:.0f}%", 100 * stall_share(row)), binary_size(row.ring_bytes),
               road_name(row.bottleneck));
      if (row.passes.experts.chosen > 0) text += "  " + expert_figures(row.passes.experts) + "\n";
    }
  }
  return text +
         "\nRoads are in GB/s of weights and overflowed KV cache, and as a share of their measured "
         "bandwidth.\n"
         "Stalls are the time spent waiting for reads.\n";
}

std::string bench_json(std::span<const BenchResult> results) {
  std::string text;
  for (const BenchResult& result : results) {
    const Bandwidths& roads = result.roads;
    Json json{{"pipeline", result.name},
              {"model", result.model},
              {"device", result.device},
              {"bytes",
               {{"device", result.weights[Tier::device]},
                {"host", result.weights[Tier::ram]},
                {"storage", result.weights[Tier::storage]}}},
              {"roads",
               {{"device", roads.device},
                {"link", roads.link},
                {"host", roads.cpu},
                {"drive", roads.drive},
                {"link_shared", roads.link_shared},
                {"host_shared", roads.cpu_shared}}},
              {"start_seconds", result.start_seconds},
              {"peak_ram", result.peak_ram},
              {"measurements", Json::array()}};
    for (const Measurement& row : result.measurements) {
      Json rates;
      for (const Road road : all_roads) rates[std::string(road_name(road))] = road_rate(row, road);
      json["measurements"].push_back({{"work", row.work},
                                      {"tokens_per_second", rate(row.tokens, row.seconds)},
                                      {"seconds_per_pass", seconds_per_pass(row)},
                                      {"planned_seconds_per_pass", row.predicted_seconds},
                                      {"bytes_per_second", rates},
                                      {"host_seconds", row.passes.cpu_seconds},
                                      {"stall_share", stall_share(row)},
                                      {"ring_bytes", row.ring_bytes},
                                      {"bottleneck", road_name(row.bottleneck)}});
      add_expert_figures(json["measurements"].back(), row.passes.experts);
    }
    text += json_text(json) + "\n";
  }
  return text;
}

}  // namespace spillway::cli
