// Measures which blocks a model misses least, and what leaving them out costs and gains.
#pragma once

#include "calibrate/profile.hpp"
#include "engine/engine.hpp"

namespace spillway::calibrate {

struct Settings {
  uint64_t context = 256;  // the tokens of one chunk
  uint64_t ranking_chunks = 4;
  uint64_t trials_per_choice = 3;
  uint64_t test_chunks = 8;
  double most_percent = 25;  // of the blocks' bytes
  uint64_t points = 10;
};

// The engine must skip nothing itself, and must have measured its roads.
Profile measure_profile(Engine& engine, std::string_view text, const Settings& settings);

}  // namespace spillway::calibrate
