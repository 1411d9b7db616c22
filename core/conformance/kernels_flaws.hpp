// Samples of the newer operations, and flaws for which a kernel set must refuse them.
#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "conformance/kernels_suite.hpp"

namespace spillway::conformance {

struct Flaw {
  std::string_view name;
  std::function<void(spw::Operation&)> spoil;
};

struct FlawedSample {
  std::string_view name;
  Sample sample;
  std::vector<Flaw> flaws;       // beyond those that any operation can have
  bool takes_any_width = false;  // of its output
};

std::vector<FlawedSample> newer_samples();

}  // namespace spillway::conformance
