// The result of a calibration, as a file for skip-policy and as a table for people.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "calibrate/reference.hpp"

namespace spillway::calibrate {

struct RankedBlock {
  uint32_t layer = 0;
  bool attention = false;
};

struct Point {
  size_t blocks = 0;  // from the start of the ranking
  uint64_t bytes = 0;
  double tokens_per_second = 0;  // predicted, for this machine and these budgets
  Quality quality;
};

struct Profile {
  std::string model;
  std::string fingerprint;
  uint64_t block_bytes = 0;  // of all blocks
  uint64_t context = 0;
  size_t ranking_chunks = 0;
  size_t test_chunks = 0;
  Point whole;
  std::vector<RankedBlock> ranking;
  std::vector<Point> points;
};

// Refuses a place that cannot be written, and a file that is no profile and so would be lost.
void check_destination(const std::filesystem::path& path);
// The file appears whole or not at all.
void write_profile(const Profile& profile, const std::filesystem::path& path);

std::string profile_json(const Profile& profile);
std::string profile_table(const Profile& profile);

}  // namespace spillway::calibrate
