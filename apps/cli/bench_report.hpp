#pragma once

#include "workloads.hpp"

namespace spillway::cli {

struct BenchResult {
  std::string name;  // of the pipeline file, if any
  std::string model;
  std::string device;
  Bandwidths roads;
  TierBytes weights;
  double start_seconds = 0;  // to the first token, with the survey of the roads
  uint64_t peak_ram = 0;     // of the process so far
  std::vector<Measurement> measurements;
};

std::string bench_table(std::span<const BenchResult> results);
// One line for each.
std::string bench_json(std::span<const BenchResult> results);

}  // namespace spillway::cli
