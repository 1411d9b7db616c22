// Measures the roads of this machine, in well under a second.
#pragma once

#include <span>
#include <string>

#include "plugin/kernel_set.hpp"
#include "tiers/roads.hpp"

namespace spillway {

struct SurveyGround {
  KernelSet& device;
  KernelSet* host;  // may be null
  PageSource pages;
  // The survey's own buffers stay within these.
  uint64_t device_bytes;
  uint64_t host_bytes;
  // All else that the result depends on, such as the plugins' options.
  std::string settings;
};

// Every road but the drive. The result is kept in the user's cache folder, and taken from there
// unless `afresh`.
Roads survey_roads(const SurveyGround& ground, bool afresh);

// Bytes per second at which `storage` reads the plan's storage tier, or 0 when that is empty.
double survey_drive(Storage& storage, const Weights& weights, const Plan& plan);

}  // namespace spillway
