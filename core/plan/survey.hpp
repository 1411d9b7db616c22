// Measures the bandwidths of this machine, in well under a second.
#pragma once

#include "memory/device_budget.hpp"
#include "plan/cost_model.hpp"

namespace spillway {

struct SurveyGround {
  Device& device;
  KernelSet* cpu;  // may be null
  PageSource pages;
  // All else that the result depends on, such as the plugins' options.
  std::string settings;
  // The survey's own buffers stay within these.
  uint64_t device_bytes = 0;
  uint64_t ram_bytes = 0;
};

// All but the drive's. The result is kept in the user's cache folder for a day, and taken from
// there unless `afresh`.
Bandwidths survey_bandwidths(const SurveyGround& ground, bool afresh);
void forget_survey(const SurveyGround& ground);

// Bytes per second over all their links at once. It is kept in the same way.
double survey_all_links(const SurveyGround& ground, Devices devices, bool afresh);

// Bytes per second at which the plan's storage tier is read, or 0 when that is empty.
double survey_drive(DriveQueue& drive, const Weights& weights, const Plan& plan);

}  // namespace spillway
