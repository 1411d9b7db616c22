// The speeds of a run, as people read them.
#pragma once

#include <string>

#include "engine/engine.hpp"
#include "engine/generator.hpp"
#include "text/json.hpp"

namespace spillway::cli {

inline double rate(uint64_t amount, double seconds) {
  return seconds > 0 ? static_cast<double>(amount) / seconds : 0;
}

// "1234", "45.6" or "0.78".
std::string three_figures(double value);

// The road that held the engine's passes back, of about `tokens` tokens each.
Road bottleneck(Engine& engine, uint64_t tokens);
// "device 94.1 GB/s, link 39.0 GB/s", for the roads that were taken.
std::string road_rates(const Traffic& traffic, double seconds);

// The same for their measured bandwidths.
std::string bandwidth_figures(const Bandwidths& roads);

// "experts: 31% hit, 12% fetched ahead, 5012 of 6144 touched", or nothing where none was cached.
std::string expert_figures(const ExpertTotals& experts);
// Adds the same as "experts", if any.
void add_expert_figures(Json& json, const ExpertTotals& experts);

// Tokens per second, GB/s on each road, and the bottleneck.
std::string closing_line(const GeneratorTotals& totals, Engine& engine);

}  // namespace spillway::cli
